"""MLflow's first page as `expt ui` serves it, with a script that keeps a sweep's table."""

# MLflow writes a saved view's filter and order into the address, and then never applies the view to
# such an address again. So they are taken out before it reads them.
_SCRIPT = """<script>{
const reopenView = () => {
  const [page, query] = location.hash.split("?"), given = new URLSearchParams(query);
  if (!given.get("viewStateShareKey")?.startsWith("expt-")) return;
  const kept = [...given].filter(([x]) => /^(viewStateShareKey|workflowType|experiments)$/.test(x));
  history.replaceState(history.state, "", `${page}?${new URLSearchParams(kept)}`);
};
addEventListener("popstate", reopenView);
reopenView();
}</script>"""


def with_script(page: str) -> str:
    """Return the page, in which a reload or a step back keeps the columns of expt's views."""
    return page.replace("</head>", f"{_SCRIPT}</head>", 1)
