// Switching recipe, and drafting zones and limits, which hold only once they are put in force.
import {Board} from "./board.js";
import {$, api, fillOptions, make, shown, tell} from "./common.js";

let recipe = null;
const origin = () => recipe.origin ?? [0, 0];

const board = new Board($("zone-board"), {
  onDraw([x0, y0, x1, y1]) {
    const rect = [x0 + origin()[0], y0 + origin()[1], x1 - x0, y1 - y0];
    recipe.zone.push({name: $("zone-name").value.trim() || "zone", rect, ignore: $("zone-kind").value || undefined});
    drawDraft();
  },
});

function listOf(element, rows) {
  element.replaceChildren(...rows.map((row, index) => {
    const words = Object.entries(row).filter(([, value]) => value !== undefined).map(([key, value]) => `${key.replaceAll("_", " ")} ${value}`);
    const remove = make("button", {onclick: () => { rows.splice(index, 1); drawDraft(); }}, "Remove");
    return make("li", {}, words.join("; "), remove);
  }));
}

function drawDraft() {
  board.boxes = recipe.zone.filter(zone => zone.rect).map(({name, rect: [x, y, width, height]}) => {
    const left = x - origin()[0], top = y - origin()[1];
    return {label: name, box: [left, top, left + width, top + height]};
  });
  board.draw();
  listOf($("zones"), recipe.zone);
  listOf($("limits"), recipe.limit);
  fillOptions($("limit-zone"), [["", "any zone"], ...recipe.zone.map(({name}) => [name, name])]);
  $("trial").textContent = "";
}

export async function refresh() {
  const [inForce, changes, latest] = await Promise.all([api("recipe"), api("changes"), api("results?count=20")]);
  const frame = latest.find(result => result.size);
  recipe = inForce;
  if (recipe.origin) board.show(`api/recipe/picture?change=${changes[0].id}`, []);
  else board.show(frame && `api/results/${frame.id}/image`, [], frame?.size);
  fillOptions($("recipes"), recipe.recipes.map(({number, name}) => [number, `${number}: ${name}`]));
  fillOptions($("limit-class"), [["", "any class"], ...recipe.labels.map(label => [label, label])]);
  $("recipes").value = recipe.number;
  $("drafted-for").textContent = `of recipe ${recipe.number}, ${recipe.name}`;
  $("min-score").value = recipe.min_score;
  $("unit").textContent = recipe.unit;
  const lines = changes.slice(0, 8).map(change => `${new Date(change.time).toLocaleString()}: recipe ${change.recipe}, ${change.what}`);
  $("changes").replaceChildren(...lines.map(line => make("li", {}, line)));
  drawDraft();
}

const numberIn = id => $(id).value === "" ? undefined : Number($(id).value);
const draft = () => ({revision: recipe.revision, min_score: numberIn("min-score"), zone: recipe.zone, limit: recipe.limit});
const changing = request => shown(async () => {
  await request();
  await refresh();
  tell(`Recipe ${recipe.number}, ${recipe.name}, is in force.`);
});

$("add-limit").onclick = () => {
  const [label, zone] = ["limit-class", "limit-zone"].map(id => $(id).value || undefined);
  recipe.limit.push({class: label, zone, [`max_length_${recipe.unit}`]: numberIn("limit-length"), max_count: numberIn("limit-count")});
  drawDraft();
};
$("try").onclick = shown(async () => {
  $("trial").textContent = "";
  const trial = await api("recipe/trial", "POST", draft());
  const unjudged = trial.not_judged.length;
  const sentences = [];
  if (trial.results || !unjudged) {
    sentences.push(`Of ${trial.results} stored results, ${trial.would_pass.length} rejected would pass and ` +
      `${trial.would_fail.length} passed would be rejected. Of the corrected parts, ${trial.known_escapes} bad would pass and ` +
      `${trial.known_false_rejects} good would be rejected.`);
  }
  if (unjudged) {
    sentences.push(`${unjudged} stored results could not be judged again, and are not counted: this change needs their images, ` +
      "which are no longer kept or would take too long to inspect.");
  }
  $("trial").textContent = sentences.join(" ");
});
$("apply").onclick = changing(() => api("recipe", "PATCH", draft()));
$("switch").onclick = changing(() => api("recipe", "PUT", {number: Number($("recipes").value)}));
$("back").onclick = changing(() => api("recipe/back", "POST"));
