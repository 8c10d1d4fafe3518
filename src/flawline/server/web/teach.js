// Teaching a new part from uploaded or captured images.
import {Board} from "./board.js";
import {$, api, form, shown, tell} from "./common.js";

let files = [], captured = [], taught = null;

const board = new Board($("roi-board"), {
  onDraw: box => { board.boxes = [{label: "part", box}]; },
  onClick: () => { board.boxes = []; },
});

export async function refresh() {
  $("teach-count").textContent = `${files.length + captured.length} good images. One will do; ten are better.`;
  $("teach-now").disabled = !files.length && !captured.length;
}

$("teach-files").onchange = shown(async ({target}) => {
  const chosen = [...target.files];
  target.value = "";
  if (!files.length) board.show(URL.createObjectURL(await api("picture", "POST", form([["image", chosen[0]]]))), []);
  files.push(...chosen);
  await refresh();
});

$("capture").onclick = shown(async () => {
  const status = await api("status");
  const result = status.can_trigger ? await api("trigger", "POST") : status.latest;
  if (!result?.size || captured.includes(result.id)) throw new Error("No new image has come: put a good part through first.");
  if (!files.length && !captured.length) board.show(`api/results/${result.id}/image`, [], result.size);
  captured.push(result.id);
  await refresh();
});

$("clear").onclick = () => {
  [files, captured] = [[], []];
  board.show(null, []);
  refresh();
};

$("teach-now").onclick = shown(async () => {
  const roi = board.boxes.map(({box: [x0, y0, x1, y1]}) => ["roi", [x0, y0, x1 - x0, y1 - y0].join()]);
  const fields = [["name", $("teach-name").value], ...files.map(file => ["images", file]), ...captured.map(id => ["results", id]), ...roi];
  $("teach-messages").textContent = "Teaching…";
  $("use-taught").hidden = true;
  try {
    taught = await api("teach", "POST", form(fields));
  } finally {
    $("teach-messages").textContent = "";
  }
  $("teach-messages").textContent = taught.messages.join(" ");
  $("use-taught").hidden = false;
});

$("use-taught").onclick = shown(async () => {
  const {number, name} = await api("recipe", "PUT", {number: taught.number});
  tell(`Recipe ${number}, ${name}, is in force.`);
});
