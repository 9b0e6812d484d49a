#include "core/nn/runtime/device_array.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <ranges>

namespace epipole::nn {

DeviceArray::DeviceArray(std::vector<float> values) : DeviceArray(values.size(), nullptr) {
  Publish({std::make_shared<std::vector<float>>(std::move(values))}, /*is_final=*/true);
}

DeviceArray::DeviceArray(size_t size, const DeviceArray* predecessor)
    : size_(size),
      backup_(predecessor != nullptr && predecessor->size_ == size
                  ? predecessor->backup_
                  : std::make_shared<std::atomic<Values>>()) {}

void DeviceArray::Assign(const DeviceArray& source) {
  TORCH_CHECK(source.size_ == size_, "expected ", size_, " values, got ", source.size_);
  Publish(source.WaitForContents(std::nullopt), /*is_final=*/true);
}

void DeviceArray::Abandon() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(is_pending_, false)) return;
  if (!contents_.values) contents_.values = backup_->load();
  published_.notify_all();
}

DeviceArray::Contents DeviceArray::WaitForContents(Deadline deadline) const {
  std::unique_lock lock(mutex_);
  const auto is_published = [this] { return !is_pending_; };
  if (deadline) {
    published_.wait_until(lock, *deadline, is_published);
  } else {
    published_.wait(lock, is_published);
  }
  return contents_;
}

void DeviceArray::Publish(Contents contents, bool is_final) const {
  const std::lock_guard lock(mutex_);
  if (contents.values && !contents_.values) {
    backup_->store(contents.values);
    contents_.values = std::move(contents.values);
  }
  if (contents.executor) {
    contents_.block = std::move(contents.block);
    contents_.executor = std::move(contents.executor);
  }
  if (is_final && std::exchange(is_pending_, false)) published_.notify_all();
}

void DeviceArray::Download(std::span<const DeviceArray* const> arrays) {
  std::vector<const DeviceArray*> missing;
  std::vector<DeviceBlock> blocks;
  std::shared_ptr<Executor> executor;
  bool all_have_backups = true;
  for (const DeviceArray* array : arrays) {
    if (array == nullptr) continue;
    const Values backup = array->backup_->load();
    Contents contents = array->WaitForContents(
        backup ? Deadline(array->creation_time_ + kBackupTimeout) : std::nullopt);
    if (contents.values) continue;
    if (!contents.executor) {
      array->Publish({backup}, /*is_final=*/false);
    } else if (!executor || executor == contents.executor) {
      executor = std::move(contents.executor);
      missing.push_back(array);
      blocks.push_back(std::move(contents.block));
      all_have_backups &= backup != nullptr;
    }
  }
  if (missing.empty()) return;
  try {
    const auto deadline = std::chrono::steady_clock::now() + kBackupTimeout;
    auto downloaded =
        executor->Download(blocks, all_have_backups ? Deadline(deadline) : Deadline());
    for (const auto& [array, values] : std::views::zip(missing, downloaded)) {
      array->Publish({std::make_shared<std::vector<float>>(std::move(values))}, /*is_final=*/false);
    }
  } catch (const std::exception&) {
    if (!all_have_backups) throw;
    for (const DeviceArray* array : missing)
      array->Publish({array->backup_->load()}, /*is_final=*/false);
  }
}

const std::vector<float>& DeviceArray::GetValues() const {
  Download(std::array{this});
  const std::lock_guard lock(mutex_);
  TORCH_CHECK(contents_.values, "the device did not compute an array of ", size_, " values");
  return *contents_.values;
}

at::Tensor ArrayBindings::BindInputs(std::span<const DeviceArray* const> arrays, size_t size) {
  at::Tensor addresses = at::empty({std::ssize(arrays)}, at::kLong);
  auto* address = addresses.data_ptr<int64_t>();
  for (const DeviceArray* array : arrays) {
    TORCH_CHECK(array != nullptr && array->size() == size, "expected arrays of ", size, " values");
    DeviceArray::Contents contents = array->WaitForContents(std::nullopt);
    if (!executor_) {
      *address++ = reinterpret_cast<int64_t>(array->GetValues().data());
      continue;
    }
    if (contents.executor != executor_) {
      const auto uploaded = std::make_shared<at::Tensor>(executor_->Upload(at::from_blob(
          const_cast<float*>(array->GetValues().data()), {static_cast<int64_t>(size)})));
      contents = {nullptr, {{uploaded, uploaded->data_ptr<float>()}, size}, executor_};
      array->Publish(contents, /*is_final=*/false);
    }
    *address++ = reinterpret_cast<int64_t>(contents.block.data.get());
    blocks_.push_back(std::move(contents.block));
  }
  return addresses;
}

at::Tensor ArrayBindings::BindOutputs(std::span<DeviceArray* const> arrays, size_t size) {
  at::Tensor addresses = at::empty({std::ssize(arrays)}, at::kLong);
  auto* address = addresses.data_ptr<int64_t>();
  for (DeviceArray* array : arrays) {
    float* data = nullptr;
    TORCH_CHECK(array == nullptr || array->size() == size, "expected arrays of ", size, " values");
    if (array != nullptr && executor_) {
      data = blocks_.emplace_back(executor_->Allocate(size), size).data.get();
      outputs_.emplace_back(array, DeviceArray::Contents{nullptr, blocks_.back(), executor_});
    } else if (array != nullptr) {
      const auto values = std::make_shared<std::vector<float>>(size);
      data = values->data();
      outputs_.emplace_back(array, DeviceArray::Contents{values});
    }
    *address++ = reinterpret_cast<int64_t>(data);
  }
  return addresses;
}

void ArrayBindings::PublishOutputs(const std::shared_ptr<const Event>& write_event) {
  for (auto& [array, contents] : std::exchange(outputs_, {})) {
    contents.block.write_event = write_event;
    array->Publish(std::move(contents), /*is_final=*/true);
  }
}

}  // namespace epipole::nn
