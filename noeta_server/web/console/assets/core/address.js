// The address holds the whole view, as `#/PAGE/ID?PARAMETERS`, so that a reload, Back or a shared link shows the same.

export function view() {
  const [path, ...search] = location.hash.slice(2).split("?");
  const [page, ...id] = (path || "tasks").split("/");
  return { page, id: decodeURIComponent(id.join("/")), parameters: new URLSearchParams(search.join("?")) };
}

// Sets some of the parameters, without opening the page again. A list repeats its name, and an empty value removes it.
export function remember(changes) {
  const { parameters } = view();
  for (const [name, values] of Object.entries(changes)) {
    parameters.delete(name);
    for (const value of [values].flat()) if (value) parameters.append(name, value);
  }
  const path = location.hash.split("?")[0] || "#/tasks";
  history.replaceState(history.state, "", parameters.size ? `${path}?${parameters}` : path);
}
