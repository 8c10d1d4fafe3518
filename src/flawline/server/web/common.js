// What every view needs. Text from the station only ever becomes text nodes.
export const $ = id => document.getElementById(id);

export function make(tag, values = {}, ...children) {
  const element = Object.assign(document.createElement(tag), values);
  element.append(...children);
  return element;
}

export function fillOptions(select, pairs) {
  const chosen = select.value;
  select.replaceChildren(...pairs.map(([value, text]) => make("option", {value}, text)));
  if (pairs.some(([value]) => String(value) === chosen)) select.value = chosen;
}

export function tell(text) {
  $("message").textContent = text;
  $("message").hidden = !text;
}

export function form(pairs) {
  const data = new FormData();
  for (const [name, value] of pairs) data.append(name, value);
  return data;
}

export async function api(path, method = "GET", body = undefined) {
  const json = body && !(body instanceof FormData);
  const headers = json ? {"content-type": "application/json"} : {};
  const response = await fetch(`api/${path}`, {method, headers, body: json ? JSON.stringify(body) : body});
  if (response.status === 401) $("login").hidden = false;
  if (!response.ok) {
    const answer = await response.json();
    throw new Error(answer.detail ?? answer.reasons.join("; "));
  }
  return response.headers.get("content-type")?.includes("json") ? response.json() : response.blob();
}

// Wraps an action so that its failure is shown.
export const shown = action => async (...values) => {
  tell("");
  try {
    await action(...values);
  } catch (error) {
    tell(error.message);
  }
};
