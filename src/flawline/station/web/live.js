// The latest verdict, the alarms, and the recent figures.
import {$, api, form, make, shown} from "./common.js";

const PAUSE_MS = 250, SILENCE_MS = 3000;
let latest = null;

function bar(share, ...text) {
  const element = make("div", {}, ...text);
  element.style.setProperty("--share", `${100 * share}%`);
  return element;
}

export async function refresh() {
  const {counts, pareto, trend} = await api("summary");
  const total = counts.ok + counts.ng + counts.error;
  $("yield").textContent = total ? `${(100 * counts.ok / total).toFixed(1)}%` : "";
  $("counts").textContent = `Of the last ${total}: ${counts.ok} ok, ${counts.ng} ng, ${counts.error} error`;
  $("trend").replaceChildren(...trend.map(share => bar(share)));
  $("pareto").replaceChildren(...pareto.map(([label, count]) => bar(count / pareto[0][1], `${label}: ${count}`)));
}

function showVerdict(className, text, reasons) {
  Object.assign($("verdict"), {className, textContent: text});
  $("reasons").textContent = reasons;
}

async function look() {
  const silence = new Promise((_, fail) => setTimeout(fail, SILENCE_MS));
  const status = await Promise.race([api("status"), silence]), result = status.latest;
  $("state").textContent = `${status.recipe} · ${status.ready ? "ready" : "not ready"}`;
  Object.assign($("alarms"), {textContent: status.alarms.join(" · "), hidden: !status.alarms.length});
  $("trigger").hidden = !status.can_trigger;
  // A green verdict must not stay up while parts pass uninspected.
  if (!status.ready) showVerdict("error", "NOT READY", "");
  else if (!result) showVerdict("", "WAITING", "");
  else showVerdict(result.verdict, result.verdict.toUpperCase(), [result.part_id ?? `#${result.id}`, ...result.reasons.slice(0, 3)].join(" · "));
  if (result && result.id !== latest && !$("live-view").hidden) {
    latest = result.id;
    $("live-image").hidden = !result.size;
    if (result.size) $("live-image").src = `api/results/${latest}/image?overlay=true&side=1400`;
    await refresh();
  }
}

export async function watch() {
  try {
    await look();
  } catch {
    showVerdict("error", "OFFLINE", "The station does not answer.");
    $("state").textContent = "offline";
  }
  setTimeout(watch, PAUSE_MS);
}

$("upload").onchange = shown(async ({target}) => {
  const data = form([["image", target.files[0]]]);
  target.value = "";
  await api("inspect", "POST", data);
});
$("trigger").onclick = shown(() => api("trigger", "POST"));
