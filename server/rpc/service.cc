#include "server/rpc/service.h"

#include "epipole/v1/service.grpc.pb.h"
#include "server/conversion/parse.h"
#include "server/rpc/write_queue.h"

namespace epipole::server {
namespace {

using Context = grpc::CallbackServerContext;
using Bytes = grpc::ByteBuffer;
using TrackReactor = grpc::ServerBidiReactor<Bytes, Bytes>;
using WatchReactor = grpc::ServerWriteReactor<Bytes>;
using Api = v1::TrackerService;

// Requests arrive as bytes, so that their parsed size can be bounded.
using RawService = Api::WithRawCallbackMethod_Track<
    Api::WithRawCallbackMethod_Watch<Api::WithRawCallbackMethod_ListSessions<
        Api::WithRawCallbackMethod_GetSession<Api::WithRawCallbackMethod_DeleteSession<
            Api::WithRawCallbackMethod_ListModels<Api::Service>>>>>>;

constexpr size_t kMaxSmallRequestBytes = 4096;
constexpr size_t kMaxWatchBacklog = 16;

std::generator<Bytes> SerialiseResponses(std::generator<v1::TrackResponse> responses) {
  for (const v1::TrackResponse& response : responses) co_yield conversion::ToBuffer(response);
}

// The reactor of one Track call. It frees itself when the call is done.
class TrackStream final : public TrackReactor, public ClientStream {
 public:
  TrackStream(Context& context, SessionRegistry& registry)
      : context_(context), registry_(registry), writes_(*this, context) {}

  void Start(std::shared_ptr<TrackStream> self, const absl::StatusOr<Caller>& caller) {
    self_ = std::move(self);
    auto session = caller.ok() ? registry_.AddStream(*caller, self_) : caller.status();
    if (!session.ok()) return End(session.status());
    session_ = *std::move(session);
    session_->OnWriteDone();
  }

  void ReadNext() override {
    writes_.RunIfOpen([this] { StartRead(&bytes_); });
  }
  void Send(const v1::TrackResponse& response) override {
    writes_.Send(conversion::ToBuffer(response));
  }
  void SendSequence(std::generator<v1::TrackResponse> responses) override {
    writes_.Send(SerialiseResponses(std::move(responses)));
  }
  size_t GetBacklogSize() const override { return writes_.size(); }
  void End(const absl::Status& status) override { writes_.End(status); }
  void CancelIfStalled() override { writes_.CancelIfStalled(); }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return session_->OnHalfClose();
    v1::TrackRequest request;
    const absl::Status parsed = AnnotateStatus("the request", conversion::Parse(bytes_, request));
    bytes_.Clear();
    parsed.ok() ? session_->OnRequest(std::move(request)) : session_->End(parsed);
  }

  void OnWriteDone(bool ok) override {
    writes_.OnWriteDone(ok);
    session_->OnWriteDone();
  }

  void OnCancel() override {
    if (session_) session_->OnDisconnect(/*is_cancelled=*/true);
  }

  void OnDone() override {
    if (const auto session = std::exchange(session_, nullptr)) {
      session->OnDisconnect(context_.IsCancelled());
      registry_.RemoveStream(session);
    }
    self_.reset();
  }

  Context& context_;
  SessionRegistry& registry_;
  WriteQueue<TrackStream, Bytes> writes_;
  Bytes bytes_;
  std::shared_ptr<Session> session_;
  std::shared_ptr<TrackStream> self_;  // Keeps this object alive until OnDone.
};

// The reactor of one Watch call. It frees itself when the call is done.
class WatchStream final : public WatchReactor, public Watcher {
 public:
  WatchStream(Context& context, Replica& replica) : replica_(replica), writes_(*this, context) {}

  void Start(const std::shared_ptr<WatchStream>& self, const absl::StatusOr<Caller>& caller,
             const std::string& session_id) {
    self_ = self;
    if (!caller.ok()) return End(caller.status());
    caller_ = *caller;
    const SessionKey key{caller_.tenant->name(), session_id};
    const absl::Status queued = replica_.lookup_pool.Submit([self, key] {
      if (const absl::Status status = self->Subscribe(self, key); !status.ok()) self->End(status);
    });
    if (!queued.ok()) End(queued);
  }
  ~WatchStream() override { replica_.metrics.watchers.Decrement(is_subscribed_ ? 1 : 0); }

  const Caller& caller() const override { return caller_; }

  void Publish(const v1::FrameResult& result, int64_t missed_count) override {
    missed_count_ += missed_count;
    if (writes_.size() >= kMaxWatchBacklog) {
      ++missed_count_;
      return;
    }
    v1::WatchResponse response;
    *response.mutable_result() = result;
    response.set_missed(std::exchange(missed_count_, 0));
    writes_.Send(conversion::ToBuffer(response));
  }

  void End(const absl::Status& status) override { writes_.End(status); }

 private:
  absl::Status Subscribe(const std::shared_ptr<WatchStream>& self, const SessionKey& key) {
    RETURN_IF_ERROR(replica_.session_lookup.GetSession(key).status());
    RETURN_IF_ERROR(replica_.watchers.AddWatcher(key, self));
    is_subscribed_ = true;
    replica_.metrics.watchers.Increment();
    return absl::OkStatus();
  }

  void OnWriteDone(bool ok) override { writes_.OnWriteDone(ok); }
  void OnCancel() override { End(absl::CancelledError()); }
  void OnDone() override { self_.reset(); }

  Replica& replica_;
  WriteQueue<WatchStream, Bytes> writes_;
  Caller caller_;
  bool is_subscribed_ = false;
  int64_t missed_count_ = 0;           // Guarded by the hub's mutex.
  std::shared_ptr<WatchStream> self_;  // Keeps this object alive until OnDone.
};

class Service final : public RawService {
 public:
  explicit Service(Replica& replica) : replica_(replica) {}

  TrackReactor* Track(Context* context) override {
    const auto stream = std::make_shared<TrackStream>(*context, replica_.registry);
    stream->Start(stream, Authenticate(*context));
    return stream.get();
  }

  WatchReactor* Watch(Context* context, const Bytes* bytes) override {
    v1::WatchRequest request;
    const auto caller = AuthenticateAndParse(*context, *bytes, request);
    const auto stream = std::make_shared<WatchStream>(*context, replica_);
    stream->Start(stream, caller, request.session_id());
    return stream.get();
  }

  grpc::ServerUnaryReactor* ListSessions(Context* context, const Bytes* in, Bytes* out) override {
    return HandleUnaryCall<v1::ListSessionsRequest>(
        context, in, out, [this](const std::string& tenant, const auto& /*request*/) {
          return absl::StatusOr<v1::ListSessionsResponse>(
              replica_.session_lookup.ListSessions(tenant));
        });
  }

  grpc::ServerUnaryReactor* GetSession(Context* context, const Bytes* in, Bytes* out) override {
    return HandleUnaryCall<v1::GetSessionRequest>(
        context, in, out, [this](const std::string& tenant, const auto& request) {
          return replica_.session_lookup.GetSession({tenant, request.session_id()});
        });
  }

  grpc::ServerUnaryReactor* DeleteSession(Context* context, const Bytes* in, Bytes* out) override {
    return HandleUnaryCall<v1::DeleteSessionRequest>(
        context, in, out,
        [this](const std::string& tenant,
               const auto& request) -> absl::StatusOr<v1::DeleteSessionResponse> {
          RETURN_IF_ERROR(replica_.session_lookup.DeleteSession({tenant, request.session_id()}));
          return v1::DeleteSessionResponse();
        });
  }

  grpc::ServerUnaryReactor* ListModels(Context* context, const Bytes* in, Bytes* out) override {
    return HandleUnaryCall<v1::ListModelsRequest>(
        context, in, out, [this](const std::string& /*tenant*/, const auto& /*request*/) {
          v1::ListModelsResponse response;
          for (const LoadedModel& model : replica_.models) {
            v1::ModelInfo& info = *response.add_models();
            info.set_name(model.name);
            info.set_description(model.description);
            if (model.HasNetwork()) info.set_precision(nn::GetPrecisionName(model.precision));
            info.set_mode(ToProto(model.mode()));
          }
          return absl::StatusOr<v1::ListModelsResponse>(response);
        });
  }

 private:
  absl::StatusOr<Caller> Authenticate(const Context& context) {
    return replica_.authenticator.Authenticate(
        ExtractCredentials(context.client_metadata(), context.auth_context().get()));
  }

  absl::StatusOr<Caller> AuthenticateAndParse(const Context& context, Bytes bytes,
                                              google::protobuf::Message& request) {
    ASSIGN_OR_RETURN(Caller caller, Authenticate(context));
    if (bytes.Length() > kMaxSmallRequestBytes) {
      return InvalidArgument("this request has at most ", kMaxSmallRequestBytes, " bytes");
    }
    RETURN_IF_ERROR(AnnotateStatus("the request", conversion::Parse(bytes, request)));
    return caller;
  }

  template <typename Request, typename Handler>
  grpc::ServerUnaryReactor* HandleUnaryCall(Context* context, const Bytes* in, Bytes* out,
                                            Handler handler) {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    Request request;
    const auto caller = AuthenticateAndParse(*context, *in, request);
    const absl::Status queued = !caller.ok() ? caller.status() : replica_.lookup_pool.Submit([=] {
      const auto response = handler(caller->tenant->name(), request);
      if (response.ok()) *out = conversion::ToBuffer(*response);
      reactor->Finish(ToGrpc(response.status()));
    });
    if (!queued.ok()) reactor->Finish(ToGrpc(queued));
    return reactor;
  }

  Replica& replica_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(Replica& replica) {
  return std::make_unique<Service>(replica);
}

}  // namespace epipole::server
