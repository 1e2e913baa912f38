// One turn, as a card.

const ENDINGS = { done: "", handover: "handed over", mismatch: "wrong type" };
// An input that is shown whole. Its lines may look like any part of a prompt.
const WHOLE_TEXT = /, whole between these tags.*\n<text (\w+)>\n([^]*?)\n<\/text \1>/g;

/** A call's task in a line, and the inputs that tell it from its siblings. */
function describe(call) {
  const flat = call.task.replace(WHOLE_TEXT, (_, mark, text) => `: ${text.slice(0, 160).replace(/\s+/g, " ")}`);
  const lines = flat.split("\n").filter(Boolean);
  const task = lines.find((line) => line.startsWith("Task: ")) ?? lines.findLast((line) => /^\w+: /.test(line));
  const inputs = lines.map((line) => line.match(/^`(\w+)` is a (?!function)([^:]*)(?:: (.*))?/)).filter(Boolean);
  return {
    title: (task ?? lines[0]).replace(/^\w+: /, ""),
    inputs: inputs.map(([, name, type, value]) => `${name}=${value ?? type}`).join(", "),
  };
}

// A session's messages have places among its turns, and in addresses, but are not counted as turns.
const turnsOf = (call) => call.turns - call.messages.length;
const numberOf = (call, index) => index + 1 - call.messages.filter((at) => at < index).length;
const placeOf = (call, number) => call.messages.reduce((place, at) => place + (at < place), number);

function turnCard(id, call, turn, calls) {
  if (turn.reply === null && turn.ended) {
    const said = (turn.task ?? "").replace(/^message: /, "");
    return h("article.message", { "data-turn": turn.index, tabindex: -1 }, taskBox(said, "User"));
  }
  const { usage } = turn;
  const number = count(numberOf(calls.get(call), turn.index));
  const unstored = turn.live && (turn.reply?.match(/```\w*\n([^]*?)```/)?.[1] ?? turn.reply); // a cell that is running
  const code = turn.code ?? unstored;
  const waiting = turn.reply === null ? "waiting for the model" : "running";
  const status = turn.ended ? (ENDINGS[turn.status] ?? (turn.status || "failed")) : turn.live ? waiting : "cut short";
  const cached = usage.cached_tokens ? ` (${compact(usage.cached_tokens)} cached)` : "";
  const facts = [
    turn.model,
    usage.calls > 1 && plural(usage.calls, "attempt"),
    usage.calls && `${compact(tokensIn(usage))} in${cached}, ${compact(usage.output_tokens)} out`,
    dollars(usage.usd),
    turn.replied && turn.asked && `model ${duration(turn.replied - turn.asked)}`,
    turn.ended && code && `code ${duration(turn.ended - turn.replied)}`,
  ];
  const header = h(
    "header",
    h("a", { href: link("run", id, call, turn.index + 1), title: date(turn.began) }, `Turn ${number}`),
    status && pill(status),
    h("span.facts", facts.filter(Boolean).map((fact) => h("span", fact))),
    turn.request && h("button.prompt", { onclick: () => showPrompt(id, turn, number) }, "Prompt"),
  );
  const prose = proseOf(turn.reply, code);
  const card = h(
    "div.card",
    header,
    turn.notices.map((notice) => part("notice", "Notice", block(notice))),
    prose && h("div.prose", block(prose)),
    code && h("div.code", block(code, python, 60)),
    turn.uses.length && part("uses", "Calls", useList(id, turn.uses, calls)),
    turn.output.trim() && part("output", "Output", block(turn.output)),
    turn.exception && part("error", "Error", block(turn.exception)),
    turn.result !== null && !turn.exception && part("result", "Returned", block(turn.result)),
  );
  const task = turn.task && taskBox(turn.task.replace(/^Task: /, ""), "Task");
  return h("article", { "data-turn": turn.index, tabindex: -1 }, task, card);
}

const part = (kind, label, content) => h(`section.part.${kind}`, h("h3", label), content);
const taskBox = (text, label) => h("div.card.task", part("asked", label, block(text, undefined, 12)));

/** What the reply says besides its code. All of it, if a hook ran other code. */
function proseOf(reply, code) {
  if (!reply || !code || !reply.includes(code.trim())) return reply;
  return reply.replace(code.trim(), "").replace(/```\w*\s*```/, "").trim();
}

function useList(id, uses, calls, limit = 8) {
  const list = h("div", uses.slice(0, limit).map((use) => useRow(id, use, calls)));
  const expand = () => list.replaceWith(useList(id, uses, calls, limit + 1000));
  if (uses.length > limit) list.append(h("button.more", { onclick: expand }, `${count(uses.length - limit)} more`));
  return list;
}

function useRow(id, use, calls) {
  const made = use.calls.filter((call) => calls.has(call));
  const child = use.name === "invoke" && calls.get(made.at(-1));
  const about = child && describe(child);
  const given = child ? [about.inputs, about.title].filter(Boolean).join(" · ") : use.arguments;
  const row = [
    dot(use.failed ? "failed" : use.ended ? "finished" : "unfinished"),
    h("span.what", h("b", use.op === "call" ? use.name : `${use.name} ${use.op}`), `(${given})`),
    h("span.gave", use.ended && `→ ${use.result}`),
    h("span.took", use.ended && duration(use.ended - use.began)),
  ];
  if (child) return h("a.use", { href: link("run", id, child.id) }, row);
  return h(
    "details",
    h("summary.use", row),
    h("div.unfolded", block(`${use.name}(${use.arguments})`, python), use.ended && block(`→ ${use.result}`)),
    made.map((call) => h("a.use", { href: link("run", id, call) }, `↳ ${describe(calls.get(call)).title}`)),
  );
}

async function showPrompt(id, turn, number) {
  const body = await sheet(`The prompt of turn ${number}`, async () => {
    const messages = await api("prompt", { id, request: turn.request });
    const copy = (event) =>
      navigator.clipboard.writeText(JSON.stringify(messages, null, 2)).then(() => fill(event.target, "Copied"));
    const size = `${plural(messages.length, "message")}, as sent to ${turn.model}`;
    const recent = turn.index ? 3 : 1; // the rest start folded
    return [
      h("p.bar", size, navigator.clipboard && h("button", { onclick: copy }, "Copy as JSON")),
      messages.map(({ role, content }, index) =>
        h(
          "details.said",
          { open: index >= messages.length - recent ? "" : null },
          h("summary", h("b", { "data-role": role }, role), h("span", content.slice(0, 120))),
          h("pre", content),
        ),
      ),
    ];
  });
  body.scrollTop = body.scrollHeight;
}
