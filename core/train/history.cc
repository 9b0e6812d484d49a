#include "core/train/history.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/train/task.h"
#include "core/visualisation/page.h"

namespace epipole::train {
namespace {

bool IsSummaryMetric(const std::string& name) {
  return name == kLoss || name == "iou" || name == "moda";
}

template <typename Item, typename Name>
Item& FindOrAddByName(std::vector<Item>& items, Name Item::* field, const std::string& name) {
  const auto found = std::ranges::find(items, name, field);
  if (found != items.end()) return *found;
  items.emplace_back().*field = name;
  return items.back();
}

}  // namespace

std::string RenderTrainingReport(const std::string& title, const History& history) {
  Page page{title,
            "Training curves are of augmented samples. Validation is on held-out ones, with the "
            "network as it is when tracking."};
  for (const bool is_summary : {true, false}) {
    for (const auto& [stage, step, is_validation, means] : history) {
      for (const auto& [name, value] : means) {
        if (IsSummaryMetric(name) != is_summary) continue;
        const std::string label = absl::StrFormat("%s: %s", stage, name);
        Chart& chart = FindOrAddByName(page.charts, &Chart::title, label);
        chart.x_label = "step";
        FindOrAddByName(chart.series, &Series::name, is_validation ? "validation" : "training")
            .points.emplace_back(step, value);
        if (is_summary && is_validation)
          FindOrAddByName(page.metrics, &SummaryMetric::name, label).value =
              absl::StrFormat("%.3f", value);
      }
    }
  }
  return RenderPage(page);
}

std::string FormatRecord(const HistoryRecord& record) {
  std::string line = absl::StrFormat("%s, step %d, %s:", record.stage, record.step,
                                     record.is_validation ? "validation" : "training");
  for (const auto& [name, value] : record.means)
    absl::StrAppendFormat(&line, " %s %.3g,", name, value);
  line.pop_back();
  return line;
}

}  // namespace epipole::train
