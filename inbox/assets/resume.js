// A link from a chat lacks this browser's key, which is a part of its sign-in. This adds it.
"use strict";

{
  const base = localStorage.getItem("base");
  if (base && !location.pathname.startsWith(base)) {
    location.replace(base + location.pathname.replace(/^\/(s\/[^/]*\/)?/, "") + location.search + location.hash);
  }
}
