const $ = (selector, root = document) => root.querySelector(selector);
const inputs = [$("#frontal"), $("#lateral")];
const capital = text => text[0].toUpperCase() + text.slice(1);
const words = name => capital(NAMES.get(name) ?? name.replaceAll("_", " "));
const unnamed = new Set();  // the inputs whose file was not put there by the user, and so states no view
let request = new AbortController();
let sent = false;  // the files have had an answer or a refusal
let leftOut = [];  // the last study's files, which the newest file has displaced
let unchecked = false;  // the user has turned the input check off, for these files
let shownText = "";  // what is copied and downloaded
const CHECK_OFF = / If it is a chest X-ray, turn the check off.*/;

// A report must never stand beside files that it wasn't written for, so any change ends here.
function reset(error = "") {
  request.abort();
  $("#result").hidden = true;
  $("#status").textContent = "Add a study, then choose “Write the report”.";
  $("#error").textContent = error.replace(CHECK_OFF, "");
  $("#anyway").hidden = !(CHECK_OFF.test(error) || error.includes("other body part"));
  $("#copied").textContent = "";
  showFiles();
}

function showFiles() {
  for (const input of inputs) {
    const { files: [file], parentElement: slot } = input, note = unnamed.has(input) ? " (view not stated)" : "";
    slot.classList.toggle("filled", Boolean(file));
    $(".name", slot).textContent = file ? file.name + note : "Drop a file here, or choose one";
    $("button", slot).hidden = !file;
  }
  $("#left-out").hidden = !leftOut.length;
  $("#left-out span").textContent = `This is a new study, without ${leftOut.map(({ file }) => file.name).join(" and ")}.`;
  $("#join").hidden = leftOut.length !== 1;
}

function fill(input, file, stated = true) {
  const transfer = new DataTransfer();
  if (file) transfer.items.add(file);
  input.files = transfer.files;
  if (stated) unnamed.delete(input);
  else unnamed.add(input);
}

function startStudy() {
  for (const input of inputs) fill(input, null);
  sent = unchecked = false;
  leftOut = [];
}

const held = input => ({ input, file: input.files[0], stated: !unnamed.has(input) });

// Once a study has been sent, the next file starts another, since it may be the next patient's. Only `join` undoes that.
function add(file, chosen) {
  const others = inputs.filter(input => input !== chosen && input.files.length).map(held);
  const isNewStudy = sent || others.length === inputs.length;
  if (isNewStudy) startStudy();
  leftOut = isNewStudy ? others : [];
  unchecked = false;
  fill(chosen ?? inputs.find(input => !input.files.length), file, Boolean(chosen));
}

function join() {
  const [earlier] = leftOut, newest = held(inputs.find(input => input.files.length));
  startStudy();
  fill(earlier.input, earlier.file, earlier.stated);
  fill(inputs.find(input => input !== earlier.input), newest.file, newest.stated);
  reset();
}

function highlight(slot) {
  for (const { parentElement } of inputs) parentElement.classList.toggle("over", parentElement === slot);
}

function drop(event) {
  event.preventDefault();
  highlight(null);
  const files = [...event.dataTransfer.files], slot = event.target.closest(".slot");
  if (files.length === 0) return;
  if (files.length > 2) return reset(`A study has one or two images, and ${files.length} were dropped.`);
  if (files.length === 2) startStudy();
  for (const file of files) add(file, files.length === 1 && slot ? $("input", slot) : null);
  reset();
}

const element = (tag, properties = {}, ...children) => {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
};

function showReport({ report, sections, style, warnings, model, synthetic }) {
  const parts = style === "grounded"
    ? Object.entries(sections).flatMap(([name, text]) => [element("h3", {}, capital(name)), element("p", {}, text)])
    : [element("p", {}, report || "The model wrote an empty report.")];
  $("#report").replaceChildren(...parts);
  $("#key").hidden = style !== "grounded";
  const note = $(style === "grounded" ? "#key" : "#conventional").textContent.replace(/\s+/g, " ").trim();
  const notices = [...$("#notices").children].slice(0, synthetic ? 2 : 1).map(notice => `${notice.textContent}.`);
  shownText = [[...notices, ...warnings].join("\n"), report, `${note}\nModel: ${model}\n`].join("\n\n");
}

function showAssessment({ assessment, maps, views }) {
  const names = [...new Set([...NAMES.keys(), ...Object.keys(assessment)])].filter(name => name in assessment);

  function row(name) {
    const { probability, state, verified } = assessment[name], percent = Math.round(100 * probability);
    const heading = element("th", {}, words(name), verified ? "" : " (not verified here)"), figure = element("td");
    const node = element("tr", {}, heading, figure);
    if (state !== "not_assessed") {
      figure.append(element("meter", { value: probability }), percent < 1 ? "<1%" : percent > 99 ? ">99%" : `${percent}%`);
    }
    if (name in maps && ["present", "possible"].includes(state)) {
      const button = element("button", { type: "button", ariaLabel: `Show the map of ${words(name)}`, ariaPressed: false }, "map");
      button.addEventListener("click", () => toggleMap(node, name, maps[name], probability, views[0].preview));
      heading.append(button);
    }
    return node;
  }

  $("#assessment").hidden = !names.length;
  for (const group of document.querySelectorAll(".state")) {
    const rows = names.filter(name => assessment[name].state === group.id).map(row);
    group.hidden = !rows.length;
    group.open = ["present", "possible"].includes(group.id);
    $(".count", group).textContent = `(${rows.length})`;
    $("tbody", group).replaceChildren(...rows);
  }
  $(".state button")?.click();
}

// The map opens under its row. Only the upper half of its range is coloured, as strongly as the finding is probable.
// The browser smooths the grid of cells as it stretches it.
function toggleMap(row, name, grid, probability, preview) {
  const button = $("button", row), opens = button.ariaPressed !== "true";
  $("#map")?.remove();
  for (const other of document.querySelectorAll(".state button")) other.ariaPressed = opens && other === button;
  if (!opens) return;
  row.after(document.importNode($("#map-row").content, true));
  const cells = grid.flat(), low = Math.min(...cells), range = Math.max(...cells) - low || 1;
  const colours = cells.map(cell => Math.max(0, 2 * (cell - low) / range - 1))
    .flatMap(heat => [255, 200 - 170 * heat * probability, 0, 200 * heat * probability]);
  const canvas = Object.assign($("#heat"), { width: grid.length, height: grid.length, ariaLabel: `The map of ${words(name)}` });
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(colours), grid.length), 0, 0);
  $("#map img").src = preview;
  $("#map figcaption").textContent = `${words(name)}: where the reader's evidence is strongest, if it is there at all.`;
}

async function figure({ view, crop, preview }, file) {
  const node = document.importNode($("#view").content, true);
  const image = Object.assign($("img", node), { src: preview, alt: `The ${view} view` });
  const box = $(".box", node), canvas = $("canvas", node);
  const caption = `${capital(view)} view (${file.name})${crop ? ", with the crop that the writer's local CNN sees. It doesn't mark a finding" : ""}.`;
  $("figcaption", node).textContent = caption;
  box.hidden = canvas.hidden = !crop;
  await image.decode();
  if (crop) {
    const [left, top, right, bottom] = crop, { naturalWidth: width, naturalHeight: height } = image;
    box.style.inset = [top, 1 - right, 1 - bottom, left].map(share => `${100 * share}%`).join(" ");
    canvas.width = canvas.height = 384;  // square, as the local CNN sees it
    canvas.ariaLabel = `The crop of the ${view} view`;
    canvas.getContext("2d")
      .drawImage(image, left * width, top * height, (right - left) * width, (bottom - top) * height, 0, 0, 384, 384);
  }
  return node;
}

async function submit(event) {
  event.preventDefault();
  const body = new FormData();
  inputs.forEach((input, index) => {
    if (input.files.length) body.append(unnamed.has(input) ? `image${index + 1}` : input.id, input.files[0]);
  });
  const files = [...body.values()];
  if (!files.length) return reset("Add an image first.");
  if (files.reduce((sum, file) => sum + file.size, 0) > MAX_BYTES) return reset(TOO_LARGE);
  leftOut = [];
  reset();
  $("#status").textContent = "Reading the study…";
  const { signal } = request = new AbortController();
  sent = true;
  try {
    const query = `previews=true&style=${$("#style")?.value ?? ""}${unchecked ? "&input_check=false" : ""}`;
    const response = await fetch(`predict?${query}`, { method: "POST", body, signal });
    const answer = await response.json();
    if (!response.ok) return reset(answer.detail);
    const figures = await Promise.all(answer.views.map(seen => figure(seen, body.get(seen.source))));
    if (signal.aborted) return;
    $("#model").textContent = answer.model;  // the server may have been restarted with another
    $("#synthetic").hidden = !answer.synthetic;
    $("#status").textContent = "";
    if (unnamed.size && answer.views.length === files.length) {
      for (const input of inputs) fill(input, null);
      for (const { view, source } of answer.views) fill($(`#${view}`), body.get(source), source === view);
      showFiles();
    }
    $("#warnings").textContent = answer.warnings.join(" ");
    showReport(answer);
    $("#views").replaceChildren(...figures);
    $("#conventional").hidden = answer.style === "grounded";
    showAssessment(answer);
    $("#result").hidden = false;
    $("#output").scrollIntoView({ block: innerWidth > 800 ? "nearest" : "start" });
  } catch {
    if (!signal.aborted) reset("The study got no answer. Check that glve serve still runs, and choose the files again.");
  }
}

for (const input of inputs) {
  input.addEventListener("change", () => {
    if (input.files.length) add(input.files[0], input);
    reset();
  });
  $("button", input.parentElement).addEventListener("click", () => {
    fill(input, null);
    unchecked = false;
    leftOut = [];
    input.focus();
    reset();
  });
}
document.addEventListener("dragover", event => {
  event.preventDefault();
  highlight(event.target.closest(".slot"));
});
document.addEventListener("dragleave", () => highlight(null));
document.addEventListener("drop", drop);
$("form").addEventListener("submit", submit);
$("#new").addEventListener("click", () => {
  startStudy();
  reset();
  inputs[0].focus();
});
$("#join").addEventListener("click", join);
$("#anyway").addEventListener("click", event => {
  unchecked = true;
  submit(event);
});
$("#copy").addEventListener("click", () => navigator.clipboard.writeText(shownText).then(
  () => $("#copied").textContent = "Copied, with the warnings.",
  () => $("#copied").textContent = "The browser didn't allow copying. Download it instead."));
$("#download").addEventListener("click", () => {
  const href = `data:text/plain;charset=utf-8,${encodeURIComponent(shownText)}`;
  element("a", { href, download: "report.txt" }).click();
});
$("#print").addEventListener("click", () => print());
$("#style")?.addEventListener("change", event => sent && submit(event));
reset();
