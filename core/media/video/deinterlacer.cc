#include "core/media/video/deinterlacer.h"

#include <tuple>

#include "absl/strings/str_format.h"

namespace epipole {
namespace {

auto GetFrameLayout(const AVFrame& frame) {
  return std::tuple(frame.width, frame.height, frame.format, frame.colorspace, frame.color_range);
}

}  // namespace

bool Deinterlacer::CreateGraph(const AVFrame& frame) {
  graph_.reset(avfilter_graph_alloc());
  graph_->nb_threads = 1;
  const auto create_filter = [&](const char* name, const std::string& arguments) {
    AVFilterContext* filter = nullptr;
    avfilter_graph_create_filter(&filter, avfilter_get_by_name(name), name, arguments.c_str(),
                                 nullptr, graph_.get());
    return filter;
  };
  source_ = create_filter(
      "buffer",
      absl::StrFormat("video_size=%dx%d:pix_fmt=%d:colorspace=%d:range=%d:time_base=1", frame.width,
                      frame.height, frame.format, frame.colorspace, frame.color_range));
  AVFilterContext* filter = create_filter("bwdif", "mode=send_frame:deint=interlaced");
  sink_ = create_filter("buffersink", "");
  if (source_ != nullptr && filter != nullptr && sink_ != nullptr &&
      avfilter_link(source_, 0, filter, 0) >= 0 && avfilter_link(filter, 0, sink_, 0) >= 0 &&
      avfilter_graph_config(graph_.get(), nullptr) >= 0) {
    return true;
  }
  graph_.reset();
  return false;
}

void Deinterlacer::Push(Picture picture, std::vector<Picture>& output) {
  AVFrame& frame = *picture.frame;
  // The filter reads the neighbouring pictures, so they must be consecutive, intact and alike.
  if (picture.is_corrupt || picture.is_recovered ||
      (!pending_.empty() && GetFrameLayout(*pending_.back().frame) != GetFrameLayout(frame))) {
    Flush(output);
  }
  const bool is_interlaced = (frame.flags & AV_FRAME_FLAG_INTERLACED) != 0 && !picture.is_corrupt;
  frame.pts = picture.packet_index;  // The filter multiplies it; `picture` keeps the real one.
  // The filter rejects a frame of only a few rows.
  if ((graph_ || (is_interlaced && CreateGraph(frame))) &&
      av_buffersrc_write_frame(source_, &frame) >= 0) {
    pending_.push_back(std::move(picture));
    ReceivePictures(output);
    return;
  }
  Flush(output);
  output.push_back(std::move(picture));
}

void Deinterlacer::Flush(std::vector<Picture>& output) {
  if (graph_ && av_buffersrc_write_frame(source_, nullptr) >= 0) ReceivePictures(output);
  output.append_range(std::exchange(pending_, {}));
  graph_.reset();
}

void Deinterlacer::ReceivePictures(std::vector<Picture>& output) {
  for (; !pending_.empty(); pending_.pop_front()) {
    AvFramePtr frame(av_frame_alloc());
    if (av_buffersink_get_frame(sink_, frame.get()) < 0) return;
    output.emplace_back(pending_.front()).frame = std::move(frame);
  }
}

}  // namespace epipole
