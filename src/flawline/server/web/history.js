// Stored results, and correcting them.
import {Board} from "./board.js";
import {$, api, fillOptions, make, shown} from "./common.js";

const PAGE = 24;
let oldest = null, opened = null, asked = 0;

const board = new Board($("detail-board"), {
  onDraw: box => board.boxes.push({label: $("new-label").value.trim() || "defect", box}),
  onClick: index => index >= 0 && board.boxes.splice(index, 1),
});

function card(result) {
  const picture = make("img", {src: `api/results/${result.id}/image?overlay=true&side=440`, alt: "", loading: "lazy"});
  picture.onerror = () => picture.replaceWith(make("i", {}, "no image kept"));
  const corrected = result.correction ? `, corrected to ${result.correction.verdict}` : "";
  const title = make("span", {}, make("b", {className: result.verdict}, result.verdict), `${corrected} · ${result.part_id ?? `#${result.id}`}`);
  const lines = [new Date(result.time).toLocaleString(), result.reasons.slice(0, 2).join("; ")];
  return make("button", {onclick: () => open(result)}, picture, title, ...lines.map(line => make("span", {}, line)));
}

async function load(before) {
  const filters = {before, count: PAGE, verdict: $("filter-verdict").value, label: $("filter-label").value, part_id: $("filter-part").value.trim()};
  const mine = ++asked;
  const results = await api(`results?${new URLSearchParams(Object.entries(filters).filter(([, value]) => value))}`);
  if (mine !== asked) return;
  $("cards")[before ? "append" : "replaceChildren"](...results.map(card));
  oldest = results.at(-1)?.id;
  $("older").hidden = results.length < PAGE;
}

export async function refresh() {
  const {labels} = await api("recipe");
  fillOptions($("filter-label"), [["", "all"], ...labels.map(label => [label, label])]);
  fillOptions($("labels"), labels.map(label => [label, label]));
  await load();
}

function open(result) {
  opened = result;
  $("detail-title").textContent = `#${result.id} was called ${result.verdict}`;
  $("detail-note").textContent = "";
  $("zoom").value = 1;
  $("zoom").oninput();
  board.show(`api/results/${result.id}/image`, (result.correction ?? result).defects.map(({label, box}) => ({label, box})), result.size);
  $("detail").showModal();
}

async function correct(verdict) {
  try {
    await api(`results/${opened.id}/correction`, "PUT", {verdict, defects: verdict === "ng" ? board.boxes : []});
    $("detail").close();
    await load();
  } catch (error) {
    $("detail-note").textContent = error.message;
  }
}

$("filters").onchange = shown(() => load());
$("older").onclick = shown(() => load(oldest));
$("zoom").oninput = () => { $("detail-board").style.width = `${100 * $("zoom").value}%`; };
$("mark-ok").onclick = () => correct("ok");
$("mark-ng").onclick = () => correct("ng");
$("close").onclick = () => $("detail").close();
