const $ = (selector, root = document) => root.querySelector(selector);
const inputs = [$("#frontal"), $("#lateral")];
const capital = text => text[0].toUpperCase() + text.slice(1);
const unnamed = new Set();  // the inputs whose file was not put there by the user, and so states no view
let request = new AbortController();
let sent = false;  // the files have had an answer or a refusal
let leftOut = [];  // the last study's files, which the newest file has displaced
let unchecked = false;  // the user has turned the input check off, for these files
let shownText = "";  // what is copied and downloaded
const CHECK_OFF = / If it is a chest X-ray, turn the check off.*/;
const CORRECT_IT = "Correct the image, and choose it again.";
const AT_OWN_RISK = "The model can't be relied on for such a study.";
const WAYS_ON = {  // by the reason for which a study was not read
  turned: CORRECT_IT,
  inverted: CORRECT_IT,
  not_chest: AT_OWN_RISK,
  unfamiliar: AT_OWN_RISK,
  age: AT_OWN_RISK,
  views: "Choose the study's other view. To read both, then choose “They are one study”.",
};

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

// A draft's lines each start with their name, and brackets mark what is left to the radiologist.
function draftLine(line) {
  const [, name, text] = line.match(/^([^:]*:)(.*)$/);
  const parts = text.split(/(\[.*?\])/).map((part, index) => index % 2 ? element("mark", {}, part) : part);
  return element("p", {}, element("b", {}, name), ...parts);
}

function showReport({ account, style, unread }, files) {
  const { report, notices, warnings, cautions, knows, model, text } = account;
  const plain = () => [element("p", {}, report || "The model wrote an empty report.")];
  $("#report").replaceChildren(...style === "grounded" ? report.split("\n").map(draftLine) : plain());
  $("#notices").replaceChildren(...notices.map(notice => element("li", { className: "warning" }, notice)));
  $("#model").textContent = model;  // the server may have gone over to another
  $("#knows").textContent = knows;
  $("#warnings").textContent = warnings.join(" ");
  $("#cautions").textContent = cautions.join(" ");
  $("#files").textContent = `Files: ${files.join(", ")}.`;
  $("#way-on").hidden = !unread.length;
  $("#way-on span").textContent = WAYS_ON[unread.includes("views") ? "views" : unread[0]] ?? "";
  $("#unchecked").hidden = unread.includes("views");
  shownText = `${$("#files").textContent}\n\n${text}\n${knows}\n`;
}

// Each file's name, with the view that it was read as.
function namesOfFiles(body, views) {
  return [...body].map(([field, file]) => `${file.name} (${views.find(seen => seen.source === field)?.view ?? "not read"})`);
}

function showAssessment({ account, maps, views }) {
  function row({ finding, name, probability, percentage, note }, isStated) {
    const heading = element("th", {}, name), figure = element("td"), node = element("tr", {}, heading, figure);
    if (percentage) figure.append(element("meter", { value: probability }), percentage);
    if (isStated && finding in maps) {
      const button = element("button", { type: "button", ariaLabel: `Show the map of ${name}`, ariaPressed: false }, "map");
      button.addEventListener("click", () => toggleMap(node, name, maps[finding], probability ?? 0.5, views[0].preview));
      heading.append(button);
    }
    if (note) heading.append(element("div", { className: "note" }, capital(note)));
    return node;
  }

  function group({ state, title, meaning, rows }) {
    const isStated = ["present", "possible"].includes(state);
    const summary = element("summary", {}, element("b", {}, title), ` (${rows.length}) `, element("span", { className: "note" }, meaning));
    const table = element("table", {}, element("tbody", {}, ...rows.map(shown => row(shown, isStated))));
    return element("details", { id: state, className: "state", open: isStated }, summary, table);
  }

  $("#assessment").replaceChildren(...account.groups.map(group));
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
  const canvas = Object.assign($("#heat"), { width: grid.length, height: grid.length, ariaLabel: `The map of ${name}` });
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(colours), grid.length), 0, 0);
  $("#map img").src = preview;
  $("#map figcaption").textContent = `The model's map of ${name.toLowerCase()}: where its evidence is strongest, if the finding is there at all.`;
}

async function figure({ view, crop, preview }, file) {
  const node = document.importNode($("#view").content, true);
  const image = Object.assign($("img", node), { src: preview, alt: `The ${view} view` });
  const box = $(".box", node), canvas = $("canvas", node);
  const caption = `${capital(view)} view (${file.name})${crop ? ", with the crop at which the model looks more closely. It doesn't mark a finding" : ""}.`;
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
    $("#status").textContent = "";
    if (unnamed.size && answer.views.length === files.length) {
      for (const input of inputs) fill(input, null);
      for (const { view, source } of answer.views) fill($(`#${view}`), body.get(source), source === view);
      showFiles();
    }
    showReport(answer, namesOfFiles(body, answer.views));
    $("#views").replaceChildren(...figures);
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
for (const button of [$("#anyway"), $("#unchecked")]) {
  button.addEventListener("click", event => {
    unchecked = true;
    submit(event);
  });
}
$("#copy").addEventListener("click", () => navigator.clipboard.writeText(shownText).then(
  () => $("#copied").textContent = "Copied, with the findings and the cautions.",
  () => $("#copied").textContent = "The browser didn't allow copying. Download it instead."));
$("#download").addEventListener("click", () => {
  const href = `data:text/plain;charset=utf-8,${encodeURIComponent(shownText)}`;
  element("a", { href, download: "report.txt" }).click();
});
$("#print").addEventListener("click", () => print());
addEventListener("beforeprint", () => document.querySelectorAll(".state").forEach(group => group.open = true));
$("#style")?.addEventListener("change", event => sent && submit(event));
reset();
