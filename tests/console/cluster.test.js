import assert from "node:assert/strict";
import { story } from "./visitor.js";

story("the overview lists the nodes of a cluster, and every view says when one is out of reach", async (you) => {
  const third = Number(process.env.NODE_PIDS.split(" ")[2]);
  const row = you.page.getByRole("row", { name: /leveret@node3/ });
  await you.sees("running", row);
  for (const title of ["Leads", "Copies", "Lag"]) await you.page.getByRole("columnheader", { name: title }).waitFor();
  assert.equal(await you.page.getByRole("row", { name: /leveret@node/ }).count(), 3);

  process.kill(third, "SIGSTOP");
  try {
    await you.sees("unreachable", row);
    await you.open("exchanges");
    await you.sees("Out of reach: leveret@node3. Every durable queue is still served.");
  } finally {
    process.kill(third, "SIGCONT");
  }
  await you.page.getByText("Out of reach").waitFor({ state: "detached" });
});
