// Sign-in, the session list and routing.
import { listSessions, token } from "./api.js";
import { byId, formatCount, setText, syncChildren } from "./dom.js";
import { SessionView } from "./session.js";

const POLL_INTERVAL_MS = 1500;
const UNAVAILABLE_MESSAGES = {
  elsewhere: ["This session runs on another server", "Open that server's dashboard to see its images."],
  store: ["This session has no client", "It is in the store, and appears here once a client resumes it on this server."],
  gone: ["This session is not here", "It has ended, or it has moved to another server."],
};

let sessions = [];
let sessionView; // The displayed SessionView, if any.
let needsToken = false;
let latestRequestId = 0;

function showScreen(id) {
  for (const screen of ["session", "empty", "unavailable", "sign-in"]) byId(screen).hidden = screen !== id;
}

function showBanner(text) {
  byId("banner").hidden = !text;
  setText(byId("banner"), text);
  byId("session").classList.toggle("stale", Boolean(text));
}

function closeSession() {
  sessionView?.close();
  sessionView = undefined;
  showBanner("");
}

function showSignIn() {
  setText(byId("sign-in-error"), token.get() ? "This server does not know that token." : "");
  token.clear();
  needsToken = true;
  closeSession();
  showTenant("", []);
  showScreen("sign-in");
  byId("token").focus();
}

// Shows `error` in a banner above the last preview, or clears the banner if there is none.
function onError(error) {
  if (error?.status === 401) return showSignIn();
  if (error && !error.status) console.warn(error);
  showBanner(!error ? ""
    : error.status === 404 ? "This session has ended, or it has moved to another server."
    : error.status ? `The server rejected the request: ${error.message}.`
    : "Epipole has finished, or cannot be reached. Retrying.");
  if (!error && sessionView?.hasPreview) showScreen("session");
}

function showTenant(tenant, list) {
  sessions = list;
  setText(byId("tenant"), tenant === "default" ? "" : tenant);
  byId("sign-out").hidden = !token.get();
  showTabs();
}

function showTabs() {
  syncChildren(byId("sessions"), sessions, "session-tab", (tab, { id, people, targets, place }) => {
    tab.href = `#${id}`;
    tab.title = id;
    const isCurrent = id === (sessionView?.id ?? location.hash.slice(1));
    if (isCurrent && tab.ariaCurrent !== "true") requestAnimationFrame(() => tab.scrollIntoView({ block: "nearest" }));
    tab.ariaCurrent = isCurrent;
    setText(tab.querySelector("b"), `Session ${id.slice(0, 6)}`);
    const suffix = { here: "", store: " · no client", elsewhere: " · another server" }[place];
    setText(tab.querySelector("small"), formatCount(targets, ...(people ? ["person", "people"] : ["target"])) + suffix);
  });
}

// Shows the session in the URL fragment. Without one, keeps the current session until another replaces it.
function applyRoute() {
  if (needsToken) return;
  const local = sessions.filter(({ place }) => place === "here");
  const defaultSession = local.find(({ id }) => id === sessionView?.id) ?? local[0] ?? sessionView ?? sessions[0];
  const id = location.hash.slice(1) || defaultSession?.id;
  const info = sessions.find((session) => session.id === id);
  if (!sessionView || id !== sessionView.id) {
    closeSession();
    showScreen(info?.place === "here" ? undefined : id ? "unavailable" : "empty");
    if (info?.place === "here") sessionView = new SessionView(id, onError);
    const [title, text] = UNAVAILABLE_MESSAGES[info?.place] ?? UNAVAILABLE_MESSAGES.gone;
    setText(byId("unavailable-title"), title);
    setText(byId("unavailable-text"), text);
  }
  if (sessionView && info) sessionView.info = info;
  showTabs();
}

async function refreshSessions() {
  const requestId = ++latestRequestId;
  try {
    const list = await listSessions();
    if (requestId !== latestRequestId || needsToken) return;
    showTenant(list.tenant, list.sessions);
    if (!sessionView) showBanner("");
    applyRoute();
  } catch (error) {
    if (requestId === latestRequestId && (!sessionView || error.status === 401)) onError(error);
  }
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token.set(byId("token").value.trim());
  byId("token").value = "";
  needsToken = false;
  refreshSessions();
};
byId("sign-out").onclick = () => {
  token.clear();
  location.reload();
};
window.onhashchange = applyRoute;

async function pollSessions() {
  if (!needsToken && !document.hidden) await refreshSessions();
  setTimeout(pollSessions, POLL_INTERVAL_MS);
}
pollSessions();
