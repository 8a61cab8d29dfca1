// Light or dark: the system's choice, until the reader makes one.
"use strict";
{
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const choose = (isDark) => {
    root.dataset.theme = isDark ? "dark" : "light";
    dispatchEvent(new Event("theme"));
  };
  const toggle = () => choose(root.dataset.theme !== "dark");
  choose(system.matches);
  system.addEventListener("change", () => choose(system.matches));
  document.getElementById("theme").addEventListener("click", toggle);
  addEventListener("keydown", (event) => {
    const isPlain = !event.ctrlKey && !event.metaKey && !event.altKey && !event.target.matches("input, select");
    if (event.key === "t" && isPlain) toggle();
  });
}
