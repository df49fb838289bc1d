// Live updates and two shortcuts. Every page also works without this file.

const REFRESH_MS = 2000;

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
    const focused = region.querySelector("a:focus");
    if (focused) {
      const href = CSS.escape(focused.getAttribute("href"));
      const successor = fresh.querySelector(`a[href="${href}"]`);
      if (!successor) return; // keep the keyboard's place
      region.replaceWith(fresh);
      successor.focus({ preventScroll: true });
    } else {
      region.replaceWith(fresh);
    }
    region = fresh;
  }

  function show(state) {
    liveSwitch.textContent = liveSwitch.dataset.state = isOn() ? state : "Paused";
  }

  async function poll() {
    if (isWanted()) show(await refresh().then(() => "Live", () => "Offline"));
    setTimeout(poll, REFRESH_MS);
  }

  liveSwitch.addEventListener("click", () => {
    liveSwitch.ariaPressed = String(!isOn());
    show("Live");
  });
  liveSwitch.hidden = false;
  show("Live");
  setTimeout(poll, REFRESH_MS);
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
