// Every page works without this. It redraws forms in place, follows running jobs, and asks before deleting.
"use strict";

document.documentElement.classList.add("scripted");

function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
}

// The element with that id in the page that the server answers with.
async function fetched(id, url, options) {
  const response = await fetch(url, options);
  return new DOMParser().parseFromString(await response.text(), "text/html").getElementById(id);
}

// Replace an element, keeping the keyboard's place and what was unfolded.
function swap(old, fresh) {
  const { id, dataset, name, value } = document.activeElement ?? document.body;
  const had = (one) => (id ? one.id === id : dataset.key ? one.dataset.key === dataset.key : name && one.name === name && one.value === value);
  for (const details of old.querySelectorAll("details[open]")) {
    fresh.querySelector(`details[id="${details.id}"]`)?.setAttribute("open", "");
  }
  for (const fallback of fresh.querySelectorAll("noscript")) fallback.remove();
  localise(fresh);
  old.replaceWith(fresh);
  [...fresh.querySelectorAll("a, button, input, select")].find(had)?.focus({ preventScroll: true });
}

let latest = 0;

async function redraw(form, action) {
  const turn = ++latest;
  const typed = () => new URLSearchParams([...new FormData(form), ["action", action]]);
  const body = typed();
  form.ariaBusy = "true";
  const fresh = await fetched(form.id, form.getAttribute("action"), { method: "POST", body }).catch(() => null);
  if (turn !== latest) return;
  if (!fresh) return form.submit();
  // What was typed while the answer was on its way must not be lost.
  if (String(typed()) !== String(body)) return redraw(form, action);
  swap(form, fresh);
  fresh.querySelector("[role=alert]")?.scrollIntoView({ block: "nearest" });
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-refresh]")) redraw(target.form, "refresh");
  if (target.dataset.most) {
    const isTooLarge = target.files[0]?.size > target.dataset.most * 2 ** 20;
    target.setCustomValidity(isTooLarge ? `An upload may have ${target.dataset.most} MB at most.` : "");
    target.reportValidity();
  }
});

document.addEventListener("click", ({ target }) => {
  const { tick, untick } = target.dataset;
  for (const box of document.getElementsByName(tick ?? untick ?? "")) box.checked = Boolean(tick);
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (event.submitter?.matches("[data-in-place]")) {
    event.preventDefault();
    redraw(form, event.submitter.value);
  } else if (form.dataset.confirm && !confirm(form.dataset.confirm)) {
    event.preventDefault();
  } else if (form.method === "post") {
    latest++;
    form.ariaBusy = "true";
  }
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
  document.querySelector("[role=alert][tabindex]")?.focus();
});

// A swap between the press of a button and its release would swallow the click.
let isPressed = false;
addEventListener("pointerdown", () => (isPressed = true));
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => setTimeout(() => (isPressed = false)));

async function follow(pause) {
  const live = document.querySelector("[data-poll]");
  if (!live) return;
  if (!document.hidden) {
    const fresh = await fetched(live.id, location.href).catch(() => undefined);
    if (fresh === null) return location.reload();
    if (fresh && !isPressed) swap(live, fresh);
  }
  setTimeout(follow, pause, Math.min(1.4 * pause, 1000));
}

localise(document);
setTimeout(follow, 120, 120);
