#pragma once

#include <deque>
#include <vector>

#include "core/media/video/picture.h"

namespace epipole {

// Replaces each interlaced picture with a progressive one, at the time of its first field.
// Progressive video passes through without delay.
class Deinterlacer {
 public:
  // Both append the finished pictures to `output`, in order. Interlaced video is one picture late.
  void Push(Picture picture, std::vector<Picture>& output);
  void Flush(std::vector<Picture>& output);

 private:
  bool CreateGraph(const AVFrame& frame);
  void ReceivePictures(std::vector<Picture>& output);

  std::unique_ptr<AVFilterGraph, AvDeleter<avfilter_graph_free>> graph_;
  AVFilterContext* source_ = nullptr;
  AVFilterContext* sink_ = nullptr;
  std::deque<Picture> pending_;  // The inputs for which `graph_` has given no output yet.
};

}  // namespace epipole
