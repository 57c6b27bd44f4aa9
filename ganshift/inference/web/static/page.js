// The server keeps nothing, so each request carries the files and all that the controls say.

const $ = (id) => document.getElementById(id);
const menus = [...document.querySelectorAll("#targets select")];
const tiles = [...$("styles").children];
const canvas = $("paint");
const SUFFIXES = { "image/png": "png", "image/jpeg": "jpg", "image/webp": "webp", "image/tiff": "tif" };
const NO_ANSWER = "The server does not answer.";
const RETRY_MILLISECONDS = 1000;

const chosen = { image: null, reference: null }; // each has its file, its picture and its label
const turns = { image: 0, reference: 0 }; // an upload counts only if nothing was chosen or removed since
let number = Number(document.body.dataset.firstStyle); // of a random style, or 0 for the typical one
let usesReference = false;
let isPainted = false;
let isTargetFree = "free" in $("targets").dataset;
let isStale = false;
let isWorking = false;

async function post(path, body) {
  const response = await fetch(path, { method: "POST", body });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

// fetch fails with a TypeError where no answer comes.
const explained = (error) => (error instanceof TypeError ? NO_ANSWER : error.message);

// The picture and the reference

async function choose(slot, given) {
  const turn = ++turns[slot];
  $("notice").textContent = "";
  try {
    const most = Number(document.body.dataset.mostBytes);
    if (given.size > most) throw new Error(`The limit for uploads is ${most / 2 ** 20} MB.`);
    const file = new File([await given.arrayBuffer()], given.name); // the one on disk may change
    const form = new FormData();
    form.append("image", file);
    const seen = await (await post("page/inspect", form)).json();
    const shown = Object.assign(new Image(), { src: seen.picture });
    await shown.decode();
    if (turn === turns[slot]) setters[slot]({ file, shown, label: seen.label });
  } catch (error) {
    if (turn === turns[slot]) $("notice").textContent = `${given.name}: ${explained(error)}`;
  }
}

function setImage(image) {
  chosen.image = image;
  $("frame").hidden = !image;
  $("hint").hidden = Boolean(image);
  isPainted = false;
  showResult(null);
  if (image) {
    const { src, naturalWidth: width, naturalHeight: height } = image.shown;
    $("before").src = src;
    $("frame").style.setProperty("--aspect", width / height);
    Object.assign(canvas, { width, height });
    const [domain] = image.label;
    if (isTargetFree && menus[0].value === String(domain)) menus[0].value = domain ? 0 : 1;
  }
  refresh();
}

function setReference(reference) {
  menus.forEach((menu, group) => {
    if (!reference) menu.value = valueOf(menu, group); // the target stays what the reference made it
    menu.querySelector("[value=reference]")?.toggleAttribute("disabled", !reference);
  });
  chosen.reference = reference;
  usesReference = Boolean(reference);
  $("use-reference").hidden = !reference;
  if (reference) $("use-reference").firstChild.src = reference.shown.src;
  refresh();
}

const setters = { image: setImage, reference: setReference };
const slotOf = (element) => (element.closest?.("#reference") ? "reference" : "image");

for (const [slot, set] of Object.entries(setters)) {
  const input = $(`file-${slot}`);
  $(`choose-${slot}`).onclick = () => input.click();
  input.onchange = () => {
    if (input.files.length) choose(slot, input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  };
  $(`remove-${slot}`).onclick = () => {
    turns[slot]++;
    $("notice").textContent = "";
    set(null);
  };
}

function take(event, [file]) {
  if (file) choose(slotOf(event.target), file);
  if (file || event.type === "drop") event.preventDefault();
}

document.addEventListener("paste", (event) => take(event, event.clipboardData.files));
document.addEventListener("drop", (event) => take(event, event.dataTransfer.files));
document.addEventListener("dragover", (event) => event.preventDefault());

[...$("examples").children].forEach((button, at) => {
  const bytes = Uint8Array.from(atob(button.firstChild.src.split(",")[1]), (each) => each.charCodeAt(0));
  button.onclick = () => choose("image", new File([bytes], `example-${at + 1}.png`));
});

// The result

const valueOf = (menu, group) => (menu.value === "reference" ? chosen.reference.label[group] : menu.value);

async function request() {
  if (!chosen.image) throw new Error("Add a picture first.");
  const edits = menus.flatMap((menu, group) => {
    const { name } = menu.querySelector(`[value="${valueOf(menu, group)}"]`).dataset;
    return name === undefined ? [] : [menus.length > 1 ? `${menu.name}=${name}` : name];
  });
  if (menus.length && !edits.length) throw new Error("Everything is set to stay as it is. Choose what to change.");
  const [target, strength] = [edits.join(","), $("strength").value];
  const query = new URLSearchParams({ target, strength, style: number });
  const style = usesReference ? "the reference's style" : number ? `style ${number}` : "the typical style";
  const ending = usesReference ? "reference" : number && `style${number}`;
  const name = [chosen.image.file.name.replace(/\.[^.]*$/, ""), target, ending].filter(Boolean).join("-");
  const part = isPainted ? `; the painted part ${$("painted").selectedOptions[0].text}` : "";
  const form = new FormData();
  form.append("image", chosen.image.file);
  if (usesReference) form.append("reference", chosen.reference.file);
  if (isPainted) form.append($("painted").value, await new Promise((done) => canvas.toBlob(done)));
  return { query, form, name, caption: `${target || "The result"}, in ${style}, at strength ${strength}${part}` };
}

// One request runs at a time. If a control changes meanwhile, its answer is dropped and another follows.
async function refresh() {
  showChoice();
  $("status").textContent = chosen.image ? "Translating…" : "Add a picture first.";
  isStale = true;
  if (isWorking) return;
  $("view").ariaBusy = isWorking = true;
  while (isStale) {
    isStale = false;
    try {
      const { query, form, caption } = await request();
      const answer = await (await post(`page/preview?${query}`, form)).json();
      if (!isStale) showResult(answer, caption);
    } catch (error) {
      if (!isStale) showResult(null, explained(error));
      if (error instanceof TypeError) setTimeout(refresh, RETRY_MILLISECONDS);
    }
  }
  $("view").ariaBusy = isWorking = false;
}

function showResult(answer, text = "") {
  const sources = answer ? [answer.result, ...answer.styles] : [];
  [$("after"), ...tiles.map((tile) => tile.firstChild)].forEach((image, at) => {
    image.hidden = !answer;
    if (answer) image.src = sources[at];
  });
  $("download").disabled = !answer;
  $("status").textContent = text;
}

// It translates anew, so the file is always that of the controls as they stand.
$("download").onclick = async () => {
  $("download").textContent = "Preparing…";
  $("notice").textContent = "";
  try {
    const { query, form, name } = await request();
    const file = await (await post(`translate?${query}`, form)).blob();
    const href = URL.createObjectURL(file);
    Object.assign(document.createElement("a"), { href, download: `${name}.${SUFFIXES[file.type]}` }).click();
    URL.revokeObjectURL(href);
  } catch (error) {
    $("notice").textContent = explained(error);
  }
  $("download").textContent = "Download";
};

$("compare").oninput = () => $("frame").style.setProperty("--split", `${$("compare").value}%`);

// The target and the style

const firstShown = () => number - ((number - 1) % tiles.length);

function pick(wanted) {
  number = Math.min(wanted, $("number").max);
  usesReference = false;
  if (number && $("number").valueAsNumber !== number) $("number").value = number;
  refresh();
}

function showChoice() {
  tiles.forEach((tile, at) => {
    tile.lastChild.textContent = `Style ${firstShown() + at}`;
    tile.ariaPressed = !usesReference && number === firstShown() + at;
  });
  $("typical").ariaPressed = !usesReference && !number;
  $("use-reference").ariaPressed = usesReference;
}

tiles.forEach((tile, at) => (tile.onclick = () => pick(firstShown() + at)));
$("typical").onclick = () => pick(0);
$("earlier").onclick = () => pick(Math.max(1, firstShown() - tiles.length));
$("more").onclick = () => pick(firstShown() + tiles.length);
$("number").oninput = ({ target }) => target.checkValidity() && pick(target.valueAsNumber);
$("number").onchange = ({ target }) => target.value && target.reportValidity();
$("strength").oninput = $("painted").onchange = refresh;
$("use-reference").onclick = () => {
  usesReference = true;
  refresh();
};
for (const menu of menus) {
  menu.onchange = () => {
    isTargetFree = false;
    refresh();
  };
}

// The brush paints white on a transparent canvas, which the server reads as white on black.

const pen = canvas.getContext("2d");
let last = null; // the pointer's place on the canvas, during a stroke

function stroke({ offsetX, offsetY }) {
  const scale = canvas.width / canvas.clientWidth;
  const point = [offsetX * scale, offsetY * scale];
  Object.assign(pen, { lineWidth: $("width").value * scale, lineCap: "round", strokeStyle: "white" });
  pen.beginPath();
  pen.moveTo(...(last ?? [point[0] + 0.1, point[1]])); // a line of no length would draw no dot
  pen.lineTo(...point);
  pen.stroke();
  last = point;
}

canvas.onpointerdown = (event) => {
  if (event.button) return; // only the main one paints
  canvas.setPointerCapture(event.pointerId);
  stroke(event);
};
canvas.onpointermove = (event) => last && stroke(event);
canvas.onlostpointercapture = () => {
  last = null;
  isPainted = true;
  refresh();
};
$("brush").onclick = () => {
  canvas.hidden = !canvas.hidden;
  $("brush").ariaPressed = !canvas.hidden;
  if (!canvas.hidden) $("stage").scrollIntoView({ block: "nearest" });
};
$("clear").onclick = () => {
  pen.reset();
  isPainted = false;
  refresh();
};

$("compare").oninput();
refresh();
