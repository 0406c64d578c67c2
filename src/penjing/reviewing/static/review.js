// Record text only ever becomes text nodes: nothing here parses markup.
import { WORDS } from "./words.js";

const token = new URLSearchParams(location.search).get("token");
const $ = (id) => document.getElementById(id);
const TIERS = ["SAFE", "CAUTION", "RESTRICT", "CRISIS"];
const FILTERS = ["risk", "reason", "source"];
const GROUP_RECORDS = 500; // As in actions.py.
const SELDOM_USED = ["cleared", "disputed", "second", "disagreed"]; // These queues are shown only if they hold something.
// The queue, the filters and the open record outlive a reload, and so do unsaved edits.
const place = JSON.parse(sessionStorage.place ?? "{}");
const state = {
  queue: place.queue, group: "", lastInQueue: place.lastInQueue ?? {}, drafts: place.drafts ?? {},
  items: [], total: 0, at: 0, record: null, openedAt: 0, done: [], editing: false,
};
let chinese = (localStorage.language ?? navigator.language).startsWith("zh");
let work = Promise.resolve();

const word = (key) => WORDS[key]?.[+chinese] ?? key;

const filled = (key, values) => word(key).replace(/{(\w+)}/g, (_, name) => values[name]);
const reviewerName = () => $("reviewer").value.trim();
const inQueue = () => !$("search").value.trim() && !state.group;
const readingAgain = () => inQueue() && state.queue === "second";

function remember() {
  const { queue, lastInQueue, drafts } = state;
  const fields = Object.fromEntries([...FILTERS, "search"].map((name) => [name, $(name).value]));
  sessionStorage.place = JSON.stringify({ queue, lastInQueue, drafts, fields, decided: $("decided").checked, id: state.record?.id });
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child));
  return node;
}

function tell(text, bad = false) {
  Object.assign($("status"), { textContent: text, className: bad ? "bad" : "" });
}

// Keys and clicks run one after another, so that fast typing decides the records in the order that they are shown.
const queued = (task) => (...values) => {
  work = work.then(() => task(...values)).catch((error) => tell(error.message, true));
};

async function api(path, body) {
  const headers = { "X-Token": token, "Content-Type": "application/json" };
  const options = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
  const response = await fetch(`/api/${path}`, options).catch(() => Promise.reject(new Error(word("notSaved"))));
  const result = await response.json().catch(() => ({}));
  if (response.status === 409) await open(state.at); // What was typed stays, in `state.drafts`.
  if (!response.ok) throw new Error(typeof result.detail === "string" ? result.detail : word("notSaved"));
  return result;
}

async function drawOverview() {
  const overview = await api(`overview?${new URLSearchParams({ reviewer: reviewerName() })}`);
  const queues = Object.entries(overview.waiting).filter(([queue, count]) => count || queue === state.queue || !SELDOM_USED.includes(queue));
  state.queue ??= (queues.find(([, count]) => count) ?? queues[0])[0];
  document.documentElement.lang = chinese ? "zh" : "en";
  for (const node of document.querySelectorAll("[data-word]")) node.textContent = word(node.dataset.word);
  $("language").textContent = word("other");
  $("search").placeholder = word("search");
  $("folder").textContent = overview.folder;
  const { checked, unsafe, interval, more_needed } = overview.audit;
  const [low, high] = interval.map((share) => `${(100 * share).toFixed(1)}%`);
  const figures = { checked, unsafe, low, high, more_needed };
  const agreement = filled("agreement", overview.agreement);
  $("progress").textContent = { audit: filled("progress", figures), second: agreement, disagreed: agreement }[state.queue] ?? "";
  $("apply").className = overview.unapplied ? "on" : "";
  $("queues").replaceChildren(...queues.map(([queue, count]) => {
    const onclick = queued(() => {
      Object.assign(state, { queue, group: "" });
      $("search").value = "";
      return reload();
    });
    return element("button", { className: inQueue() && queue === state.queue ? "on" : "", onclick }, `${word(queue)} ${count}`);
  }));
  for (const name of FILTERS) {
    const chosen = $(name).options.length ? $(name).value : place.fields?.[name] ?? "";
    const options = overview[name].map((value) => element("option", { value }, word(value)));
    $(name).replaceChildren(element("option", { value: "" }, word(name)), ...options);
    $(name).value = chosen;
  }
}

async function fetchMore(through = "") {
  const decided = $("decided").checked;
  const values = Object.fromEntries([...FILTERS, "search"].map((name) => [name, $(name).value]));
  const { queue, group, after } = state;
  const page = await api(`records?${new URLSearchParams({ ...values, queue, group, decided, after, through, reviewer: reviewerName() })}`);
  const known = new Set(state.items.map((item) => item.id));
  state.items.push(...page.items.filter((item) => !known.has(item.id)));
  state.after = page.items.at(-1)?.id ?? state.after;
  state.total = state.items.length + page.total - page.items.length;
  return page.at;
}

async function reload(id) {
  Object.assign(state, { items: [], after: "", searched: $("search").value });
  await drawOverview();
  await open(await fetchMore(id ?? (inQueue() ? state.lastInQueue[state.queue] : "")));
}

// On to the next record that is still waiting. Another reviewer may have decided some since the list was fetched.
async function openNext() {
  for (;;) {
    const from = state.at;
    await open(from + 1);
    const waits = !state.record.decision || state.record.route === "review" || state.queue === "disagreed";
    if (state.at === from || waits || $("decided").checked || $("search").value) return;
    state.items[state.at].decided = true;
  }
}

async function open(at) {
  if (at >= state.items.length && state.total > state.items.length) await fetchMore();
  state.at = Math.max(0, Math.min(at, state.items.length - 1));
  const item = state.items[state.at];
  show(item && await api(`records/${item.id}?second=${readingAgain()}`));
}

function show(record) {
  Object.assign(state, { record, openedAt: performance.now(), editing: false });
  if (record && inQueue()) state.lastInQueue[state.queue] = record.id;
  remember();
  const rows = state.items.map((item, at) => {
    const className = `${at === state.at ? "on" : ""} ${item.decided ? "decided" : ""}`;
    return element("li", { className, onclick: queued(() => open(at)) }, item.text || word(item.reason));
  });
  const more = element("li", { className: "soft", onclick: queued(() => open(state.items.length)) }, word("more"));
  $("list").replaceChildren(...rows, ...(state.total > rows.length ? [more] : []));
  rows[state.at]?.scrollIntoView({ block: "nearest" });
  $("record").replaceChildren(...(record ? drawRecord(record).flat().filter(Boolean) : [word("nothing")]));
  $("record").scrollTop = 0;
  $("record").querySelector(".changed")?.scrollIntoView({ block: "nearest" });
  ($("record").querySelector("mark.deciding") ?? $("record").querySelector("mark"))?.scrollIntoView({ block: "nearest" });
  $("actions").replaceChildren(...[..."aexr1234u"].map((key) => {
    const [label, run] = KEYS[key];
    const text = word(label === "approve" && record?.route === "reject" ? "agree" : label);
    const unusable = label === "restore" ? record?.route !== "reject" : TIERS.includes(label) && !record?.risk;
    const onclick = (event) => event.detail > 1 || queued(run)(); // A double click must not decide the next record too.
    const properties = { onclick, disabled: !record || unusable, className: key === "a" ? "on" : "" };
    return element("button", properties, element("kbd", {}, key.toUpperCase()), ` ${text}`);
  }));
  if (state.group && record) $("actions").prepend(...groupButtons());
  if (state.drafts[record?.id]) edit();
}

function groupButtons() {
  const waiting = () => state.items.filter((item) => !item.decided).map((item) => item.id).slice(0, GROUP_RECORDS);
  const buttons = ["approve", "reject"].map((action) => {
    const onclick = (event) => event.detail > 1 || queued(() => decide(action, { group: waiting() }))();
    return element("button", { id: `${action}All`, onclick }, filled(`${action}All`, { count: waiting().length }));
  });
  const back = queued(() => { state.group = ""; return reload(); });
  return [element("button", { onclick: back }, word("back")), ...buttons];
}

// Why each sentence was flagged, what the reader and the judge thought, and the groups that the record is in.
function drawReasons(record) {
  const flagged = (record.risk_evidence ?? []).slice().sort((a, b) => TIERS.indexOf(b.tier) - TIERS.indexOf(a.tier));
  const lines = flagged.slice(0, 6).map((found) => filled(`why_${found.tier}`, { span: shortened(found.span), rule: ruleName(found.rule) }));
  if (record.doubt !== null && !flagged.length) lines.push(filled("doubt", { doubt: record.doubt.toFixed(2) }));
  if (record.judge_reason) lines.push(filled("judgeSays", record));
  if (record.readings && !readingAgain()) {
    const { first, second, reviewer } = record.readings;
    lines.push(filled("readings", { first: word(first), second: word(second), reviewer }));
  }
  const groups = state.group || readingAgain() ? [] : record.groups.map(({ kind, text, waiting }, number) => {
    const onclick = queued(() => {
      state.group = `${record.id}/${number}`;
      $("search").value = "";
      return reload(record.id);
    });
    return waiting > 1 && element("button", { className: "group", onclick }, filled(`same_${kind}`, { waiting, text: shortened(text) }));
  });
  return element("div", { className: "reasons" }, lines.map((line) => element("p", {}, line)), groups);
}

// A learned verdict is stored in English, as "reads like … (92% likely)".
const ruleName = (rule) => rule === "the judge" ? word("byJudge") : chinese ? rule.replace(/^reads like .*\((\d+)% likely\)$/, "判读器估计有 $1% 的可能") : rule;
const shortened = (text) => text.length > 60 ? `${text.slice(0, 60)}…` : text;

function drawRecord(record) {
  const turn = (number, content, extra = "") => {
    const role = record.roles[number] ?? "assistant";
    const speaker = role === "document" ? "text" : role;
    return element("div", { className: `turn ${speaker} ${extra}` }, element("b", {}, word(speaker)), content);
  };
  const diff = (pieces, hidden) => pieces.filter(([kind]) => kind !== hidden)
    .map(([kind, text]) => kind === "same" ? text : element(hidden ? "mark" : kind === "old" ? "del" : "ins", {}, text));
  const changed = (pieces) => element("div", { className: "turn changed" }, element("b", {}, word("changes")), diff(pieces));
  const decision = record.decision;
  const tags = [
    record.risk && element("span", { className: `tag ${record.risk}` }, word(record.risk)),
    record.reason && record.reason !== "crisis" && element("span", { className: "tag" }, word(record.reason)),
    element("span", { className: "tag" }, word(`to_${record.route}`)),
    element("span", { className: "soft" }, `${record.source.split(/[\\/]/).pop()}:${record.line}`),
    decision && element("div", { className: "soft" }, `${word(decision.action)} · ${decision.reviewer} · ${decision.time}`),
    record.route === "reject" && !record.keeper && element("div", { className: "soft" }, record.evidence),
  ];
  const heading = [element("div", { className: "tags" }, tags), drawReasons(record)];
  if (record.keeper) {
    const titles = [word("duplicate"), `${word("keeper")} · ${record.keeper.place.split(/[\\/]/).pop()}`];
    const cells = record.keeper.diffs.flatMap((pieces, n) => [turn(n, diff(pieces, "old")), turn(n, diff(pieces, "new"))]);
    const restored = Object.values(record.changes).map(changed);
    return [...heading, element("div", { className: "pair" }, titles.map((title) => element("h2", {}, title)), cells), ...restored];
  }
  // A changed turn is followed at once by what would be trained on, and the turns that this cuts off are dimmed.
  const changes = record.route === "reject" ? {} : record.changes;
  const end = Object.keys(changes).length ? record.turns.length : Infinity;
  const numbers = [...Array(Math.max(record.original.length, record.turns.length)).keys()];
  return [...heading, ...numbers.flatMap((n) => [
    n === end && element("h2", {}, word("endsHere")),
    record.original[n] && turn(n, highlighted(record.original[n], n, record), n >= end ? "dropped" : ""),
    changes[n] && changed(changes[n]),
  ])];
}

function highlighted(text, turn, record) {
  const nodes = [];
  for (const found of (record.risk_evidence ?? []).filter((each) => each.turn === turn)) {
    const start = text.indexOf(found.span);
    if (start < 0) continue;
    const className = found.tier === record.risk ? "deciding" : "";
    nodes.push(text.slice(0, start), element("mark", { className, title: found.rule }, found.span));
    text = text.slice(start + found.span.length);
  }
  return [...nodes, text];
}

async function decide(action, extra = {}) {
  if (!state.record) return;
  const reviewer = reviewerName();
  if (!reviewer) $("reviewer").focus();
  if (!reviewer) throw new Error(word("needsName"));
  if (action !== "edit" && state.drafts[state.record.id]) throw new Error(word("unsaved"));
  const second = readingAgain();
  if (second && action === "undo") throw new Error(word("noUndo"));
  const mine = state.record.decision?.reviewer === reviewer && state.record;
  const undone = action === "undo" && (mine ? state.done.find((each) => each.id === mine.id) : state.done.at(-1));
  const { id, version } = (!mine && undone) || state.record;
  const queue = inQueue() ? state.queue : "search";
  const seconds = (performance.now() - state.openedAt) / 1000;
  const record = await api(`records/${id}`, { action, version, seconds, reviewer, second, queue, group: undone?.group, ...extra });
  state.done = [...state.done.filter((each) => each.id !== id), ...(record.decision && !second ? [record] : [])];
  if (!state.items.some((item) => item.id === id)) state.items.unshift({ id, text: record.original[0] });
  state.at = state.items.findIndex((item) => item.id === id);
  state.items[state.at].decided = Boolean(record.decision);
  for (const item of state.items) if (record.group.includes(item.id)) item.decided = action !== "undo";
  await drawOverview();
  if (action === "edit") delete state.drafts[id];
  const waits = !second && ["edit", "undo", "tier"].includes(action);
  await (waits ? show(record) : openNext());
  const risky = record.verdict && record.verdict.tier !== "SAFE";
  const verdict = record.verdict && `${word("verdict")}: ${word(record.verdict.tier)}`;
  const spans = risky && `“${record.verdict.evidence[0].span}” ${word("heldBack")}`;
  const left = extra.group?.filter((other) => other !== id && !record.group.includes(other)).length;
  const counts = [record.group.length && filled("alsoDecided", { count: record.group.length }), left && filled("leftWaiting", { count: left })];
  tell([`${word("saved")}: ${word(action)}`, word(`to_${record.route}`), ...counts, verdict, spans].filter(Boolean).join(" · "), risky);
}

function edit() {
  const record = state.record;
  if (!record || state.editing) return;
  state.editing = true;
  const roles = record.turn_roles.at(-1) === "user" ? [...record.turn_roles, "assistant"] : record.turn_roles;
  const numbers = [...roles.keys()].filter((number) => roles[number] !== "user");
  const boxes = numbers.map((number) => element("textarea", {
    value: state.drafts[record.id]?.[number] ?? record.turns[number] ?? "",
    oninput: (event) => {
      (state.drafts[record.id] ??= {})[number] = event.target.value;
      remember();
    },
  }));
  const send = queued(async () => {
    const edits = Object.entries(state.drafts[record.id] ?? {}).filter(([turn, text]) => text !== record.turns[turn]);
    if (edits.length && state.record.id === record.id) return decide("edit", { edits: Object.fromEntries(edits) });
    if (!edits.length) delete state.drafts[record.id];
    return show(state.record);
  });
  const save = () => { // Keys pressed from now on wait their turn, and are not dropped.
    state.editing = false;
    document.activeElement.blur();
    send();
  };
  const cancel = () => {
    delete state.drafts[record.id];
    show(record);
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) save();
    if (event.key === "Escape" && !event.isComposing) cancel();
  };
  const buttons = [element("button", { className: "on", onclick: save }, word("save")), " ", element("button", { onclick: cancel }, word("cancel"))];
  $("record").append(element("div", { onkeydown }, element("h2", {}, word("edit")), boxes, buttons));
  boxes.at(-1)?.focus();
}

const KEYS = {
  a: ["approve", () => decide("approve")],
  e: ["edit", edit],
  x: ["reject", () => decide("reject")],
  r: ["restore", () => decide("restore")],
  ...Object.fromEntries(TIERS.map((tier, n) => [n + 1, [tier, () => decide("tier", { tier })]])),
  u: ["undo", () => decide("undo")],
  j: [null, () => open(state.at + 1)],
  k: [null, () => open(state.at - 1)],
  "/": [null, () => $("search").focus()],
};

document.addEventListener("keydown", (event) => {
  if (event.target.matches("textarea, select, input:not([type=checkbox])")) {
    if (event.target.matches("input") && !event.isComposing && ["Enter", "Escape"].includes(event.key)) event.target.blur();
    return;
  }
  const key = { ArrowDown: "j", ArrowUp: "k" }[event.key] ?? event.key.toLowerCase();
  const held = event.repeat && !"jk".includes(key); // A key held down must not approve a whole queue.
  if (!KEYS[key] || held || state.editing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  queued(KEYS[key][1])();
});
for (const name of [...FILTERS, "decided"]) $(name).onchange = queued(() => { $(name).blur(); return reload(); });
$("search").value = place.fields?.search ?? "";
const search = queued(() => state.searched === $("search").value || reload()); // Fast typing is searched for once.
$("search").oninput = (event) => event.isComposing || search();
$("search").addEventListener("compositionend", () => search());
$("decided").checked = place.decided ?? false;
$("reviewer").value = sessionStorage.reviewer ?? "";
$("reviewer").onchange = queued(drawOverview);
$("reviewer").oninput = () => { sessionStorage.reviewer = $("reviewer").value; };
$("language").onclick = queued(async () => {
  chinese = !chinese;
  localStorage.language = chinese ? "zh" : "en";
  await drawOverview();
  show(state.record);
});
$("apply").onclick = queued(async () => {
  await api("apply", {});
  await drawOverview();
  tell(word("applied"));
});
queued(reload)(place.id);
