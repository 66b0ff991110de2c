// Curves, drawn as SVG.
import { percent, roundPercent } from "./text.js";

const AXIS_HEIGHT = 20;

/** Round steps from 0 to just past `most`, so that 2% fills a chart as well as 90% does. */
export function ticks(most, count) {
  const rough = (most || 1) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 2.5, 5, 10].find((factor) => factor * power >= rough - 1e-12);
  return Array.from({ length: Math.ceil((most || 1) / step - 1e-9) + 1 }, (_, i) => i * step);
}

/**
 * Curves of shares that fit `box`, in which a null leaves a gap. A series may have a `band` of
 * [x, low, high]. `axis` is {from, to, ticks, format}, and may add a `title` and a `ceiling`, past
 * which a curve leaves the chart.
 */
export function lines(box, series, axis, empty) {
  const [width, height] = [box.clientWidth, box.clientHeight];
  const values = series.flatMap(({ points, band = [] }) => [...points, ...band].map((point) => point.at(-1)));
  if (values.every((value) => value === null)) {
    return svg("svg", { width, height }, [text(width / 2, height / 2, empty, "middle")]);
  }
  const levels = ticks(Math.min(Math.max(...values), axis.ceiling || 1), height > 200 ? 5 : 4);
  const [top, floor] = [levels.at(-1), height - AXIS_HEIGHT - (axis.title ? 18 : 0)];
  const x = scale(axis.from, axis.to, 42, width - 6);
  const y = scale(0, top, floor, 6);
  const anchor = (tick) => (x(tick) > width - 24 ? "end" : x(tick) < 46 ? "start" : "middle");
  const outline = (band) =>
    [...band.map(([at, low]) => [at, low]), ...band.map(([at, , high]) => [at, high]).reverse()].map(
      ([at, value]) => [at, Math.min(value, top)],
    );
  return svg("svg", { width, height, role: "img" }, [
    ...levels.flatMap((level) => [
      svg("line", { class: "rule", x1: 42, x2: width - 6, y1: y(level), y2: y(level) }),
      text(34, y(level) + 4, roundPercent(level), "end"),
    ]),
    ...axis.ticks.map((tick) => text(x(tick), floor + 17, axis.format(tick), anchor(tick))),
    ...(axis.title ? [text((width + 36) / 2, height - 2, axis.title, "middle")] : []),
    ...series
      .filter(({ band }) => band?.length)
      .map(({ colour, band }) => svg("path", { class: "band", fill: colour, d: path(outline(band), x, y) })),
    ...series.map(({ label, colour, role, points, marks = points.slice(-1) }) =>
      svg("g", { class: role, color: colour }, [
        svg("path", { class: "curve", d: path(cut(points, top), x, y) }, [tooltip(label)]),
        ...marks
          .filter(([, value]) => value !== null && value <= top + 1e-9)
          .map(([at, value]) =>
            svg("circle", { class: "dot", cx: x(at), cy: y(value), r: 4 }, [tooltip(`${label}: ${percent(value)}`)]),
          ),
      ]),
    ),
  ]);
}

function svg(tag, attributes, children = []) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function cut(points, top) {
  const exit = points.findIndex(([, value]) => value > top + 1e-9);
  return exit < 0 ? points : [...points.slice(0, exit), [points[exit][0], top]];
}

function path(points, x, y) {
  const pen = (i) => (i && points[i - 1][1] !== null ? "L" : "M");
  const move = ([at, value], i) => `${pen(i)}${x(at).toFixed(1)} ${y(value).toFixed(1)}`;
  return points.map((point, i) => (point[1] === null ? "" : move(point, i))).join("");
}

const scale = (from, to, start, end) => (value) =>
  start + ((value - from) / (to - from || 1)) * (end - start);
const tooltip = (words) => svg("title", {}, [words]);
const text = (x, y, words, anchor) => svg("text", { x, y, "text-anchor": anchor }, [words]);
