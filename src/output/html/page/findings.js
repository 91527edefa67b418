// The verdict and the other findings, and the one that is open: its victim, chain and culprit.

import { chainList, findLink, taskLink } from "./chain.js";
import { data, selectionStep } from "./data.js";
import { action, byId, el, facts, fill, remark } from "./dom.js";
import { opensAsSheet } from "./focus.js";
import { chosenFinding, examples, markerLength } from "./markers.js";
import { timeOfDay } from "./times.js";
import { isDevice } from "./names.js";
import { notNarrowed } from "./filters.js";
import { between, duration, exact, plural } from "./units.js";
import { around, choose, isEverything, reset } from "./view.js";

/** @import { Finding, Victim, View } from "./types.d.ts" */

/** Further findings are folded away. */
const SHOWN_FINDINGS = 3;

/** @param {Finding} finding */
export const findingSpan = ({ from_ns, to_ns }) => ({
  from: from_ns,
  to: Math.max(to_ns, from_ns + selectionStep),
});

/** @param {Finding} finding */
export const findingColour = ({ severity, kind }) =>
  kind === "not_io_bound" ? "good" : severity === "incident" ? "stall" : "steady";

/** @param {number} index */
export function openFinding(index) {
  const example = examples[index];
  const span = findingSpan(data.findings[index]);
  const range = { from: Math.min(span.from, example?.from ?? Infinity), to: span.to };
  // On a narrow screen the marker's details would cover the finding.
  const marker = !opensAsSheet() && example ? example.id : "";
  reset({ ...around(range), finding: String(index + 1), marker });
  byId("case").scrollTop = 0;
  byId(opensAsSheet() ? "timeline" : "case").scrollIntoView({ block: "start" });
}

/** @param {Finding} finding */
const when = (finding) =>
  `${between(findingSpan(finding))}, beginning at ${timeOfDay(finding.from_ns)}`;

/** @param {Finding} finding */
const sentence = ({ certain, kind, severity, text }) =>
  certain || severity === "normal"
    ? text
    : `${kind === "unknown" ? "Undetermined" : "Not certain"}: ${text}`;

/** @param {Finding} finding */
const remedyOf = ({ remedy, commands, undo }) => [
  remedy && el("p", {}, el("b", {}, "Remedy: "), remedy),
  commands.length > 0 && el("pre", {}, commands.join("\n")),
  undo.length > 0 && el("p", {}, "To undo that:"),
  undo.length > 0 && el("pre", {}, undo.join("\n")),
];

/** @param {Finding} finding @param {number} index */
function findingItem(finding, index) {
  const leads = Boolean(finding.victim || finding.culprit);
  const text = leads
    ? action(`finding-${index}`, () => openFinding(index), sentence(finding))
    : sentence(finding);
  const time = leads && el("small", {}, when(finding));
  const isUnknown = finding.severity === "normal" && finding.kind === "unknown";
  const mark = el("span", { className: "mark" }, isUnknown ? "unknown" : finding.severity);
  const body =
    index === 0
      ? [
          el("h2", {}, el("span", {}, text), time),
          el("p", {}, finding.evidence),
          ...remedyOf(finding),
        ]
      : [text, " ", time || finding.evidence];
  const item = el(
    "li",
    { className: index === 0 ? "finding verdict" : "finding" },
    mark,
    el("div", {}, ...body),
  );
  item.style.setProperty("--ink", `var(--${findingColour(finding)})`);
  return item;
}

export function findingItems() {
  const items = data.findings.map(findingItem);
  if (items.length === 0)
    return [el("li", { className: "finding" }, "Too little was seen to give a verdict.")];
  const rest = items.splice(SHOWN_FINDINGS);
  const summary = el("summary", {}, plural(rest.length, "more finding"));
  return [
    ...items,
    rest.length > 0 && el("li", {}, el("details", {}, summary, el("ul", {}, ...rest))),
  ];
}

/** @param {string} id @param {string | null | undefined} service */
const serviceLink = (id, service) => service && findLink(id, "service", service, service);

/** @param {Victim} victim @param {number} index */
const otherVictim = (victim, index) =>
  el(
    "div",
    {},
    taskLink(`also-${index}`, victim),
    victim.service ? ` in ${victim.service}` : "",
    ` for ${duration(victim.held_ns)}`,
  );

/** @param {Finding} finding */
const victimFacts = ({ victim, also, kind, held_ns, count }) =>
  victim
    ? facts([
        ["Service", serviceLink("victim-service", victim.service)],
        ["Process", taskLink("victim", victim)],
        ["With", victim.processes > 1 && `${exact(victim.processes - 1)} more of its service`],
        ["Cgroup", victim.cgroup],
        [
          "Held up",
          kind !== "errors" && `${duration(held_ns)}, in ${plural(victim.threads, "thread")}`,
        ],
        ["Also", also.length > 0 && el("div", {}, ...also.map(otherVictim))],
        [kind === "errors" ? "Failed" : "Waits", count > 0 && exact(count)],
      ])
    : remark("No victim is known.");

/** @param {Finding} finding */
function culpritFacts({ culprit }) {
  if (!culprit) return remark("The evidence points to no culprit.");
  const {
    comm,
    pid = null,
    tid,
    service,
    device,
    file,
    path,
    files,
    mount,
    cgroup,
    limit,
  } = culprit;
  const pathLabel = files ? `${path} (${plural(files, "file")})` : path;
  const disk =
    device && isDevice(device) && action("culprit-device", () => choose({ device }), device);
  return facts([
    ["Service", serviceLink("culprit-service", service)],
    [tid ? "Thread" : "Process", comm && taskLink("culprit", { comm, pid, tid })],
    ["Device", disk || device],
    [
      files ? "Folder" : "File",
      pathLabel && findLink("culprit-file", "file", file ?? path, pathLabel),
    ],
    ["On the host", file !== path && file],
    ["Mount", mount],
    ["Cgroup", cgroup],
    ["Limit", limit],
  ]);
}

/** @param {View} view */
export function drawOpenFinding(view) {
  const unfiltered = [!isEverything(view) && "whatever the range", notNarrowed(view)].filter(
    Boolean,
  );
  fill(
    byId("findings-note"),
    unfiltered.length > 0 && `Findings are for the whole report, ${unfiltered.join(" and ")}.`,
  );
  const [finding, example] = [chosenFinding(view), examples[Number(view.finding) - 1]];
  byId("case").hidden = !finding;
  document.body.classList.toggle("with-finding", Boolean(finding));
  if (!finding) return fill(byId("case"));
  const close = action("close-case", () => choose({ finding: "", marker: "" }), "Close");
  const part = (/** @type {string} */ title, /** @type {Node} */ body) =>
    el("div", {}, el("h3", {}, title), body);
  const longest =
    example && finding.count > 1 ? `, in its longest wait (${markerLength(example)})` : "";
  fill(
    byId("case"),
    el("h2", {}, sentence(finding), el("small", {}, when(finding), " ", close)),
    el(
      "div",
      { className: "sides" },
      part("Victim", victimFacts(finding)),
      part(
        `Chain${longest}`,
        example
          ? chainList(example, view, "case")
          : remark("No single wait stands for this finding."),
      ),
      part("Culprit", culpritFacts(finding)),
    ),
    view.finding !== "1" && el("p", {}, finding.evidence),
    ...remedyOf(finding),
  );
}
