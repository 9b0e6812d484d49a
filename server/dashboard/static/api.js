// Client of server/dashboard/dashboard.cc. A thrown error has the HTTP `status` if the server responded.

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  clear: () => sessionStorage.removeItem("token"),
};

async function callApi(name, query, body) {
  const response = await fetch(`api/${name}?${new URLSearchParams(query)}`, {
    method: body ? "POST" : "GET",
    headers: {
      ...(token.get() && { Authorization: `Bearer ${token.get()}` }),
      ...(body && { "Content-Type": "application/json" }),
    },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(body ? 120_000 : 20_000),
  });
  if (response.ok) return response;
  throw Object.assign(new Error(await response.text()), { status: response.status });
}

export const listSessions = async () => (await callApi("sessions", {})).json();

export const submitEdit = async (session, edit) => (await callApi("edit", { session }, edit)).json();

// Returns the session's status, and its preview if that is newer than `query.seen`.
export async function fetchView(query) {
  let remaining = new Uint8Array(await (await callApi("view", query)).arrayBuffer());
  const readBytes = (length) => {
    const bytes = remaining.subarray(0, length);
    remaining = remaining.subarray(length);
    return bytes;
  };
  const readJsonLine = () => JSON.parse(new TextDecoder().decode(readBytes(remaining.indexOf(10) + 1)));
  const status = readJsonLine();
  const preview = remaining.length > 0 ? readJsonLine() : null;
  for (const { picture } of preview?.cameras ?? []) {
    if (picture) picture.jpeg = new Blob([readBytes(picture.bytes)]);
  }
  return { status, preview };
}
