"use strict";

// Strings become text nodes, so nothing that a model wrote is ever read as markup.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.flat().filter(Boolean));
  return element;
}

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

document.addEventListener("click", ({ target }) => {
  if (!target.matches(".command button")) return;
  getSelection().selectAllChildren(target.previousElementSibling);
  // Unlike navigator.clipboard, this works on a page that is served without TLS.
  target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

function caseList({ kinds, arms, cases, texts }) {
  const PAGE = 30;
  const FILTERS = ["text", "arm", "kind", "fault", "lane", "family"];
  const [section, form, list, shown, more] = ["cases", "filter", "list", "shown", "more"].map((id) =>
    document.getElementById(id),
  );
  const fields = form.elements;
  let matches = [];
  let arm = -1;

  // One case.

  const block = (title, text, className) =>
    text ? [make("h5", "", title), make("pre", className, texts[text])] : [];
  const reasoning = (text) => text && make("details", "", make("summary", "", "Reasoning"), make("pre", "", texts[text]));
  const pill = (kind) => make("span", `pill is-${kind.replace(" ", "-")}`, kind);

  // `parts` counts the letters that it shares with the other reply, at its start and at its end.
  function reply(text, parts) {
    if (!parts) return make("pre", "reply", text);
    const letters = Array.from(text);
    const [start, end] = [parts[0], letters.length - (parts[1] ?? 0)];
    const [before, within, after] = [[0, start], [start, end], [end]].map((ends) => letters.slice(...ends).join(""));
    return make("pre", "reply", before, make("mark", "", within), after);
  }

  function earlierMessages({ history: messages, earlier }) {
    if (!earlier) return null;
    const cut = messages.length < earlier ? `, of which these are the last ${messages.length}` : "";
    const element = make("details", "history", make("summary", "", `${counted(earlier, "earlier message")}${cut}`));
    const item = ([role, text]) => make("li", "", make("h5", "", role), make("pre", "", texts[text]));
    element.addEventListener("toggle", () => element.append(make("ol", "turns", messages.map(item))), { once: true });
    return element;
  }

  function turn({ about, content, calls, feedback, reasoning: thought }, index) {
    const exchange = ({ call, status, result }) => [
      make("h6", "", "Tool call"),
      make("pre", "call", texts[call], status !== "dispatched" && [" ", pill(status)]),
      result && make("h6", "", "Its result"),
      result && make("pre", "result", texts[result]),
    ];
    return make(
      "li",
      "",
      make("h5", "", `Turn ${index + 1} `, make("span", "scope", about)),
      reasoning(thought),
      (content || !calls.length) && make("pre", "", texts[content]),
      calls.flatMap(exchange),
      block("Sent back to the model", feedback, "result"),
    );
  }

  function rerun(parts) {
    const button = make("button", "", "Copy");
    Object.assign(button, { type: "button", ariaLabel: "Copy the command that asks this case again" });
    return make("div", "command rerun", make("pre", "", parts.map((part) => texts[part]).join(" ")), button);
  }

  function answer(given, name, partsAt, expected) {
    if (!given) return make("div", "answer absent", make("h4", "", make("b", "", name)), make("p", "scope", "Not asked."));
    const what = given.calls ? `Reply, with ${counted(given.calls, "tool call")}` : "Reply";
    const title = what + (given.same ? ", the same as the baseline's" : partsAt ? ", marked where the two differ" : "");
    return make(
      "div",
      "answer",
      make("h4", "", make("b", "", name), pill(given.outcome)),
      make("p", "scope", given.about),
      given.reason && make("p", "", texts[given.reason]),
      given.note && make("p", "", given.note),
      given.expected !== expected && block("Expected", given.expected),
      block("Got", given.got),
      given.turns && make("ol", "turns", given.turns.map(turn)),
      block("Answer projected by the harness, not written by the model", given.projected),
      reasoning(given.reasoning),
      (given.reply || given.empty) && [make("h5", "", title), reply(texts[given.reply ?? 0], partsAt)],
      given.rerun && rerun(given.rerun),
    );
  }

  const armsOf = (entry) =>
    [...arms.keys()].filter((at) => (arm < 0 ? entry.byArm[at] : at === arm || at === arms[arm].baseline));
  const answersOf = (entry) => entry.trials.flatMap((trial) => armsOf(entry).map((at) => trial[at])).filter(Boolean);
  const questionOf = (entry) => entry.question || answersOf(entry).find((each) => each.task)?.task;

  function details(entry) {
    if (!entry.trials.length) {
      return make("div", "body", make("p", "scope", "This page has no room for its text. shiftedx-bench show prints it."));
    }
    const present = armsOf(entry);
    const expected = answersOf(entry).find((each) => each.expected)?.expected;
    const answers = (trial) => {
      // A baseline's reply is marked only if the others all leave it at one place.
      const partsAt = (at) => {
        const others = present.filter((other) => arms[other].baseline === at).map((other) => trial[other]?.parts).filter(Boolean);
        return trial[at]?.parts ?? (new Set(others.map(String)).size === 1 ? others[0] : undefined);
      };
      return make("div", "answers", present.map((at) => answer(trial[at], arms[at].name, partsAt(at), expected)));
    };
    return make(
      "div",
      "body",
      earlierMessages(entry),
      questionOf(entry) ? block("Question", questionOf(entry), "asked") : make("p", "scope", "The question was not stored."),
      block("Expected", expected),
      entry.trials.map(answers),
      entry.moreTrials && make("p", "legend", `${counted(entry.moreTrials, "more trial")} in the ledger.`),
    );
  }

  const kindsOf = (entry) => (arm < 0 ? entry.kinds : entry.byArm[arm]);

  function result(entry, at) {
    const outcome = entry.byArm[at]?.find((kind) => kind !== "regressed" && kind !== "improved");
    const mark = make("i", outcome && `is-${outcome}`);
    mark.title = `${arms[at].name}: ${outcome ?? "not asked"}`;
    return mark;
  }

  function line(entry, open) {
    const about = [entry.lane, entry.family, entry.critical && "critical"].filter(Boolean).join(", ");
    const summary = make(
      "summary",
      "",
      pill(kindsOf(entry)[0]),
      make("span", "", make("code", "", entry.id), " ", make("span", "scope", about)),
      arms.length > 1 && make("span", "results", [...arms.keys()].map((at) => result(entry, at))),
    );
    const element = make("details", "case", summary);
    const fill = () => element.children.length === 1 && element.append(details(entry));
    element.addEventListener("toggle", fill);
    if (open) fill();
    element.open = open;
    return element;
  }

  // The list and its filters. The address holds them, so that links, Back and a reload all agree.

  const searchable = new Map();
  function textOf(entry) {
    if (!searchable.has(entry)) {
      const said = answersOf(entry).flatMap((each) => [
        each.expected,
        each.got,
        each.reply,
        (each.turns ?? []).map(({ content, calls }) => [content, calls.map(({ call }) => call)]),
      ]);
      const numbers = new Set([questionOf(entry), said].flat(Infinity));
      searchable.set(entry, [entry.id, ...[...numbers].map((number) => texts[number])].join("\n").toLowerCase());
    }
    return searchable.get(entry);
  }

  function showMore() {
    const first = list.children.length;
    const opens = (entry, at) => first + at === 0 && (matches.length < cases.length || entry.kinds[0] === "regressed");
    list.append(...matches.slice(first, first + PAGE).map((entry, at) => line(entry, opens(entry, at))));
    more.hidden = list.children.length === matches.length;
    return list.children[first];
  }

  function apply() {
    const [text, name, kind, fault, lane, family] = FILTERS.map((filter) => fields[filter].value);
    const words = text.toLowerCase().split(/\s+/).filter(Boolean);
    const chosen = arms.findIndex((each) => each.name === name);
    if (chosen !== arm) searchable.clear();
    arm = chosen;
    const place = (entry) => kinds.indexOf(kindsOf(entry)[0]);
    matches = cases
      .filter((entry) => kindsOf(entry) && (!kind || kindsOf(entry).includes(kind)))
      .filter((entry) => !fault || (arm < 0 ? entry.faults?.flat() : entry.faults?.[arm])?.includes(fault))
      .filter((entry) => (!lane || entry.lane === lane) && (!family || entry.family === family))
      .filter((entry) => words.every((word) => textOf(entry).includes(word)))
      .sort((one, other) => place(one) - place(other));
    shown.value = `${matches.length.toLocaleString("en")} of ${counted(cases.length, "case")}, changes and failures first.`;
    list.replaceChildren();
    showMore();
  }

  function remember() {
    const chosen = FILTERS.map((filter) => [filter, fields[filter].value]).filter(([, value]) => value);
    history.replaceState(null, "", `#cases?${new URLSearchParams(chosen)}`);
    apply();
  }

  function follow() {
    const [place, query] = location.hash.split("?");
    const chosen = new URLSearchParams(place === "#cases" ? query : "");
    for (const filter of FILTERS) {
      fields[filter].value = chosen.get(filter) ?? "";
      if (fields[filter].selectedIndex < 0) fields[filter].value = "";
    }
    apply();
    if (place !== "#cases" || query === undefined) return;
    section.scrollIntoView();
    shown.focus({ preventScroll: true });
  }

  function offer(filter, values, fewest = 2) {
    const distinct = [...new Set(values)].filter(Boolean);
    fields[filter].append(...distinct.map((value) => new Option(value, value)));
    fields[filter].hidden = distinct.length < fewest;
  }

  const found = new Set(cases.flatMap((entry) => [...entry.kinds, ...entry.byArm.flat()]));
  offer("arm", arms.map(({ name }) => name));
  offer("kind", kinds.filter((kind) => found.has(kind)));
  offer("fault", cases.flatMap(({ faults }) => faults?.flat() ?? []).sort(), 1);
  offer("lane", cases.map(({ lane }) => lane).sort());
  offer("family", cases.map(({ family }) => family).sort());
  form.addEventListener("input", remember);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", (event) => {
    event.preventDefault();
    for (const filter of FILTERS) fields[filter].value = "";
    remember();
  });
  more.addEventListener("click", () => showMore().firstChild.focus());
  addEventListener("hashchange", follow);
  // A link to the address that is already shown changes no hash.
  document.addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && follow());
  form.hidden = false;
  follow();
}

const caseData = document.getElementById("case-data");
if (caseData) caseList(JSON.parse(caseData.textContent));
