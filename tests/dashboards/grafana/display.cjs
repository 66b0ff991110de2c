// What Grafana would put in each panel, worked out by its own library, @grafana/data.
// Reads [{panel, frames}] as JSON, and prints each panel's fields: name, colour and texts.
const { JSDOM } = require("jsdom");

globalThis.window = new JSDOM("", { url: "http://localhost" }).window;
for (const name of ["document", "navigator", "location", "localStorage"]) globalThis[name] ??= window[name];

const grafana = require("@grafana/data");
const { lastValueFrom } = require("rxjs");

// The server fills these two registries. Its standard options apply to fields of every type.
const OPTIONS = ["unit", "min", "max", "decimals", "noValue", "color", "mappings"];
grafana.standardFieldConfigEditorRegistry.setInit(() =>
  OPTIONS.map((id) => ({ id, path: id, process: (value) => value, shouldApply: () => true })),
);
grafana.standardTransformersRegistry.setInit(() =>
  [...new Set(Object.values(grafana.standardTransformers))].map((transformer) => ({
    id: transformer.id,
    transformation: () => transformer,
  })),
);
const theme = grafana.createTheme();

async function display({ panel, frames }) {
  const steps = panel.transformations ?? [];
  for (const { id } of steps) grafana.standardTransformersRegistry.get(id); // or it is skipped
  const data = await lastValueFrom(grafana.transformDataFrame(steps, frames.map(grafana.createDataFrame)));
  const shown = grafana.applyFieldOverrides({ data, theme, fieldConfig: panel.fieldConfig, replaceVariables: String });
  return shown.flatMap((frame) =>
    frame.fields
      .filter((field) => field.type !== "time")
      .map((field) => ({
        name: grafana.getFieldDisplayName(field, frame, shown),
        colour: grafana.getFieldSeriesColor(field, theme).color,
        texts: field.values.map((value) => grafana.formattedValueToString(field.display(value))),
      })),
  );
}

const panels = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
Promise.all(panels.map(display)).then((shown) => process.stdout.write(JSON.stringify(shown)));
