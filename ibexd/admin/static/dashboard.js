// Live updates and two shortcuts. Every page also works without this file.

const SHORTEST_REST_MS = 2000;
const LONGEST_REST_MS = 30000;
const REST_PER_WORK = 25; // a costly page is refreshed less often, to leave the daemon to its streams

function keepLive(region, liveSwitch) {
  const isOn = () => liveSwitch.ariaPressed === "true";
  // Replacing what is being selected or read in a tooltip would take it away.
  const isInUse = () => !getSelection().isCollapsed || region.querySelector("svg:hover");
  const isWanted = () => isOn() && !document.hidden && !isInUse();

  async function refresh() {
    const response = await fetch(location.href);
    if (response.status === 401) return location.reload();
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById(region.id);
    if (!isWanted() || fresh.isEqualNode(region)) return;
    const href = region.querySelector("a:focus")?.getAttribute("href");
    const successor = href && fresh.querySelector(`a[href="${CSS.escape(href)}"]`);
    if (href && !successor) return; // the keyboard would lose its place
    region.replaceWith(fresh);
    region = fresh;
    successor?.focus({ preventScroll: true });
  }

  function show(state) {
    liveSwitch.textContent = liveSwitch.dataset.state = isOn() ? state : "Paused";
  }

  async function poll() {
    const start = performance.now();
    if (isWanted()) show(await refresh().then(() => "Live", () => "Offline"));
    const rest = (performance.now() - start) * REST_PER_WORK;
    setTimeout(poll, Math.min(Math.max(rest, SHORTEST_REST_MS), LONGEST_REST_MS));
  }

  liveSwitch.addEventListener("click", () => {
    liveSwitch.ariaPressed = String(!isOn());
    show("Live");
  });
  liveSwitch.hidden = false;
  show("Live");
  setTimeout(poll, SHORTEST_REST_MS);
}

const liveSwitch = document.getElementById("live-switch");
if (liveSwitch) keepLive(document.getElementById("live"), liveSwitch);

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.form) {
    event.preventDefault();
    search.focus();
  } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.target.form?.requestSubmit();
  }
});
