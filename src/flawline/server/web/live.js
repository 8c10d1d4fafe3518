// The latest verdict, the alarms, and the recent figures.
import {$, api, form, make, shown} from "./common.js";

const PAUSE_MS = 250, SILENCE_MS = 3000;
let latest = null;
// A part sent from this page that has no stored result. It hides every verdict before the result `untilId`.
let unanswered = null;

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

const refusalOf = reason => ({className: "error", text: "ERROR", reasons: `Not inspected: ${reason}`});

function showWithoutResult({className, text, reasons}) {
  showVerdict(className, text, reasons);
  $("live-image").hidden = true;
  latest = null;
}

// The last part's verdict must not be taken for this one's, while it is sent or after it was refused.
async function send(path, body) {
  const sent = unanswered = {className: "", text: "WAITING", reasons: "", untilId: Infinity};
  showWithoutResult(unanswered);
  try {
    sent.untilId = (await api(path, "POST", body)).id;
  } catch (error) {
    Object.assign(sent, refusalOf(error.message), {untilId: null});
  }
}

async function look() {
  const refused = unanswered?.untilId === null ? unanswered : null;
  const silence = new Promise((_, fail) => setTimeout(fail, SILENCE_MS));
  const status = await Promise.race([api("status"), silence]), result = status.latest;
  $("state").textContent = `${status.recipe} · ${status.ready ? "ready" : "not ready"}`;
  Object.assign($("alarms"), {textContent: status.alarms.join(" · "), hidden: !status.alarms.length});
  $("trigger").hidden = !status.can_trigger;
  // Only a status that was asked for after a refusal tells which results came before it.
  if (refused) refused.untilId = (result?.id ?? 0) + 1;
  if (unanswered?.untilId && result?.id >= unanswered.untilId) unanswered = null;
  // A green verdict must not stay up while parts pass uninspected.
  if (!status.ready) showVerdict("error", "NOT READY", "");
  else if (unanswered) showWithoutResult(unanswered);
  else if (status.refusal) showWithoutResult(refusalOf(status.refusal));
  else if (!result) showVerdict("", "WAITING", "");
  else showVerdict(result.verdict, result.verdict.toUpperCase(), [result.part_id ?? `#${result.id}`, ...result.reasons.slice(0, 3)].join(" · "));
  if (result && !unanswered && !status.refusal && result.id !== latest && !$("live-view").hidden) {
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
  await send("inspect", data);
});
$("trigger").onclick = shown(() => send("trigger"));
