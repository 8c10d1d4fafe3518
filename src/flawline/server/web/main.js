// Switching views, and signing in.
import {$, shown} from "./common.js";
import * as history from "./history.js";
import * as live from "./live.js";
import * as recipe from "./recipe.js";
import * as teach from "./teach.js";

const views = {live, history, recipe, teach};

const open = shown(async () => {
  const name = Object.hasOwn(views, location.hash.slice(1)) ? location.hash.slice(1) : "live";
  for (const own in views) $(`${own}-view`).hidden = own !== name;
  for (const link of document.querySelectorAll("nav a")) link.classList.toggle("here", link.hash === `#${name}`);
  await views[name].refresh();
});

$("login").onsubmit = shown(async event => {
  event.preventDefault();
  const response = await fetch("api/login", {method: "POST", headers: {authorization: `Bearer ${$("token").value}`}});
  if (!response.ok) throw new Error("That is not the station's token.");
  $("login").hidden = true;
  await open();
});
window.onhashchange = open;
open();
live.watch();
