// Copies and saves text. The files of this folder are joined into one script, in which they share names.

const data = JSON.parse(document.getElementById("values").textContent);

/** Makes an element. Children that are strings become text, and never markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

let messageTimer;

function say(text) {
  const message = document.getElementById("message");
  message.textContent = text;
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => (message.textContent = ""), 3000);
}

async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    say("Copied.");
  } catch {
    say("The browser does not let this page copy. Use Save.");
  }
}

function saveText(text, name) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain;charset=utf-8" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Makes the buttons under a table work. `textAs` gives its text for a file's ending. */
function connectButtons(article, name, textAs) {
  article.querySelector(".buttons").addEventListener("click", ({ target }) => {
    const { action, ending } = target.dataset;
    if (action === "copy") copyText(textAs(ending));
    if (action === "save") saveText(textAs(ending), `${name}.${ending}`);
  });
}
