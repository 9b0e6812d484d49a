// Abseil and gRPC are not instrumented, so TSan cannot see their synchronisation. These definitions
// interpose on theirs and annotate each call.
#include <dlfcn.h>
#include <grpc/grpc.h>
#include <grpcpp/support/callback_common.h>

#include "absl/synchronization/mutex.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);
// NOLINTEND(bugprone-reserved-identifier)

namespace {

// Calls the library's version of the function that this is inlined into.
template <typename Result, int kLine, typename... Arguments>
[[gnu::always_inline, gnu::no_sanitize_thread]] inline Result CallOriginal(Arguments... arguments) {
  static void* const original = [] [[gnu::noinline]] () {
    Dl_info caller;
    dladdr(__builtin_return_address(0), &caller);
    return dlsym(RTLD_NEXT, caller.dli_sname);
  }();
  return reinterpret_cast<Result (*)(Arguments...)>(original)(arguments...);
}

// Whichever thread unlocks the mutex may evaluate a waiter's condition, with the mutex held.
struct GuardedCondition {
  absl::Mutex* mutex;
  const absl::Condition* condition;

  [[gnu::no_sanitize_thread]] static bool Evaluate(GuardedCondition* self) {
    __tsan_acquire(self->mutex);
    const bool holds = self->condition->Eval();
    __tsan_release(self->mutex);
    return holds;
  }
};

}  // namespace

namespace absl {

void Mutex::lock() {
  CallOriginal<void, __LINE__>(this);
  __tsan_acquire(this);
}

bool Mutex::try_lock() {
  const bool locked = CallOriginal<bool, __LINE__>(this);
  if (locked) __tsan_acquire(this);
  return locked;
}

void Mutex::unlock() {
  __tsan_release(this);
  CallOriginal<void, __LINE__>(this);
}

void Mutex::lock_shared() {
  CallOriginal<void, __LINE__>(this);
  __tsan_acquire(this);
}

void Mutex::unlock_shared() {
  __tsan_release(this);
  CallOriginal<void, __LINE__>(this);
}

bool Mutex::AwaitCommon(const Condition& cond, synchronization_internal::KernelTimeout t) {
  GuardedCondition guarded{this, &cond};
  const Condition watched(&GuardedCondition::Evaluate, &guarded);
  __tsan_release(this);
  const bool holds = CallOriginal<bool, __LINE__>(this, &watched, t);
  __tsan_acquire(this);
  return holds;
}

bool Mutex::LockWhenCommon(const Condition& cond, synchronization_internal::KernelTimeout t,
                           bool write) {
  write ? lock() : lock_shared();
  return AwaitCommon(cond, t);
}

bool CondVar::WaitCommon(Mutex* mutex, synchronization_internal::KernelTimeout t) {
  __tsan_release(mutex);
  const bool timed_out = CallOriginal<bool, __LINE__>(this, mutex, t);
  __tsan_acquire(mutex);
  return timed_out;
}

}  // namespace absl

// An operation's start comes before its callback.
grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  __tsan_release(call);
  return CallOriginal<grpc_call_error, __LINE__>(call, ops, nops, tag, reserved);
}

void grpc_call_run_cq_cb(const grpc_call* call, absl::AnyInvocable<void()>&& cb) {
  auto* key = const_cast<grpc_call*>(call);
  absl::AnyInvocable<void()> ordered = [key, callback = std::move(cb)]() mutable {
    __tsan_acquire(key);
    callback();
  };
  CallOriginal<void, __LINE__>(call, &ordered);
}
