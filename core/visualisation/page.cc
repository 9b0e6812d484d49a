#include "core/visualisation/page.h"

#include <inja/inja.hpp>

#include "absl/strings/escaping.h"
#include "core/visualisation/chart_layout.h"

namespace epipole {
namespace {

using nlohmann::json;

// Labels are HTML around a stretched SVG, so that they keep their size at any width.
constexpr std::string_view kTemplate = R"html(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{{ title }}</title>
<style>
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1b2029; --soft: #5b6472;
  --rule: #e1e4ea; --c0: #1f6fd0; --c1: #d9650b; --c2: #13906a; --c3: #d2334f; --c4: #8452cf;
  --c5: #0e93ab; --c6: #9a7b0a; --c7: #7b8494 }
@media (prefers-color-scheme: dark) { :root { --page: #12151a; --card: #1b1f27; --ink: #e8ebf0;
  --soft: #9aa4b2; --rule: #303642; --c0: #62a5f5; --c1: #f79a4d; --c2: #43c79c; --c3: #f5718a;
  --c4: #b48ff0; --c5: #4cc6dc; --c6: #d8b93f; --c7: #929bab } }
* { box-sizing: border-box; margin: 0 }
body { background: var(--page); color: var(--ink); font: 15px/1.45 system-ui, sans-serif;
  max-width: 1200px; margin: auto; padding: 32px 20px 56px; font-variant-numeric: tabular-nums }
h1 { font-size: 26px; line-height: 1.2 }
h2 { font-size: 18px; margin-top: 36px }
h3 { font-size: 14px }
h1, h3, p, dt, li { overflow-wrap: anywhere }
p, dt { color: var(--soft) }
p { margin-top: 4px; max-width: 100ch }
dl, .cards { display: grid; gap: 12px; margin-top: 14px }
dl { grid-template-columns: repeat(auto-fit, minmax(130px, 1fr)); margin-top: 20px }
dl div, figure, .table { background: var(--card); border: 1px solid var(--rule);
  border-radius: 8px; padding: 12px 16px }
dt, figure p { font-size: 13px }
dl div { display: flex; flex-direction: column; justify-content: space-between; padding: 12px }
dd { font-size: 22px; font-weight: 600; overflow-wrap: anywhere }
h2 + dl dd { font-size: 17px }
small { color: var(--soft); font-size: 12px; font-weight: 400 }
.cards { grid-template-columns: repeat(auto-fit, minmax(min(310px, 100%), 1fr)) }
figure { max-width: 640px; break-inside: avoid }
img { display: block; width: 100%; border-radius: 4px; margin: 8px 0 }
.axis, .plot span, ul { color: var(--soft); font-size: 12px }
.axis.x { text-align: center }
.plot { position: relative; margin: 12px 12px 22px 40px }
.plot svg { position: absolute; width: 100%; height: 100%; overflow: visible }
.plot span { position: absolute; white-space: nowrap }
.plot .x { top: calc(100% + 4px); transform: translateX(-50%) }
.plot .y { right: calc(100% + 7px); transform: translateY(50%) }
svg line, svg rect { stroke: var(--rule); fill: none; vector-effect: non-scaling-stroke }
path { fill: none; stroke: var(--c); stroke-width: 1.8; stroke-linecap: round;
  stroke-linejoin: round; vector-effect: non-scaling-stroke }
.map .line { stroke-width: 1.2 }
.faint { stroke-width: 5; opacity: .3 }
.dots { stroke-width: 7 }
.rings { stroke-width: 15; opacity: .35 }
ul { display: flex; flex-wrap: wrap; gap: 2px 14px; padding: 0; list-style: none }
li { margin-top: 4px }
li svg { width: 20px; height: 10px; margin-right: 4px; overflow: visible }
.table { margin-top: 14px; overflow-x: auto; padding: 4px 16px }
table { border-collapse: collapse; width: 100%; font-size: 14px }
th, td { padding: 7px 0 7px 18px; text-align: right; white-space: nowrap }
th { color: var(--soft); font-size: 13px; font-weight: 500 }
td { border-top: 1px solid var(--rule) }
th:first-child, td:first-child { padding-left: 0; text-align: left }
</style>
<header><h1>{{ title }}</h1><p>{{ subtitle }}</p></header>
<main>
{% for section in sections %}<section>
{% if section.title != "" %}<h2>{{ section.title }}</h2>{% endif %}
{% if section.note != "" %}<p>{{ section.note }}</p>{% endif %}
{% if section.metrics %}<dl>
{% for metric in section.metrics %}<div><dt>{{ metric.name }}</dt>
<dd>{{ metric.value }} <small>{{ metric.unit }}</small></dd></div>
{% endfor %}</dl>{% endif %}
{% if section.charts or section.images %}<div class="cards">
{% for chart in section.charts %}<figure>
<h3>{{ chart.title }}</h3><div class="axis">{{ chart.y_label }}</div>
<div class="plot {{ chart.kind }}" style="aspect-ratio: {{ chart.aspect }}">
<svg viewBox="0 0 1000 1000" preserveAspectRatio="none" role="img" aria-label="{{ chart.title }}">
<rect width="1000" height="1000"/>
{% for tick in chart.x_ticks %}<line x1="{{ tick.at }}%" x2="{{ tick.at }}%" y2="1000"/>{% endfor %}
<g transform="matrix(1 0 0 -1 0 1000)">
{% for tick in chart.y_ticks %}<line y1="{{ tick.at }}%" y2="{{ tick.at }}%" x2="1000"/>{% endfor %}
</g>
{% for series in chart.series %}
<path class="{{ series.style }}" style="--c: var(--c{{ series.colour }})" d="{{ series.path }}"/>
{% endfor %}</svg>
{% for tick in chart.x_ticks %}<span class="x" style="left: {{ tick.at }}%">{{ tick.text }}</span>
{% endfor %}
{% for tick in chart.y_ticks %}<span class="y" style="bottom: {{ tick.at }}%">{{ tick.text }}</span>
{% endfor %}</div>
<div class="axis x">{{ chart.x_label }}</div>
<ul>{% for series in chart.series %}{% if series.name != "" %}
<li><svg aria-hidden="true"><path class="{{ series.style }}"
 style="--c: var(--c{{ series.colour }})"
 d="{% if series.style in ["dots", "rings"] %}M10 5h0{% else %}M2 5h16{% endif %}"/></svg>
{{ series.name }}</li>{% endif %}{% endfor %}</ul>
</figure>
{% endfor %}
{% for image in section.images %}<figure><h3>{{ image.title }}</h3>
{% if image.jpeg != "" %}
<img alt="{{ image.title }}" src="data:image/jpeg;base64,{{ image.jpeg }}">{% endif %}
<p>{{ image.caption }}</p></figure>
{% endfor %}</div>{% endif %}
{% if section.rows %}<div class="table" tabindex="0"><table>
<tr>{% for cell in section.header %}<th scope="col">{{ cell }}</th>{% endfor %}</tr>
{% for row in section.rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table></div>{% endif %}
</section>
{% endfor %}</main>
</html>
)html";

void AddSection(const Section& section, json& sections) {
  if (section.charts.empty() && section.images.empty() && section.table.rows.empty() &&
      section.metrics.empty()) {
    return;
  }
  json metrics = json::array(), charts = json::array(), images = json::array();
  for (const auto& [name, value, unit] : section.metrics) {
    metrics.push_back({{"name", name}, {"value", value}, {"unit", unit}});
  }
  for (const Chart& chart : section.charts) charts.push_back(ComputeChartLayout(chart));
  for (const auto& [title, caption, jpeg] : section.images) {
    images.push_back({{"title", title}, {"caption", caption}, {"jpeg", absl::Base64Escape(jpeg)}});
  }
  sections.push_back({{"title", section.title},
                      {"note", section.note},
                      {"metrics", std::move(metrics)},
                      {"charts", std::move(charts)},
                      {"images", std::move(images)},
                      {"header", section.table.header},
                      {"rows", section.table.rows}});
}

}  // namespace

std::string RenderPage(const Page& page) {
  json data = {{"title", page.title}, {"subtitle", page.subtitle}, {"sections", json::array()}};
  AddSection({.charts = page.charts, .metrics = page.metrics}, data["sections"]);
  for (const Section& section : page.sections) AddSection(section, data["sections"]);
  inja::Environment environment;
  environment.set_html_autoescape(true);
  return environment.render(kTemplate, data);
}

}  // namespace epipole
