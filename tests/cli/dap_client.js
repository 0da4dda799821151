// Let a test drive a debug adapter through VS Code's own client. The arguments are the adapter's command line.
// Each line of input is a request, and each line of output is a response or an event.
const { spawn } = require("node:child_process");
const { createInterface } = require("node:readline");
const { ProtocolClient } = require("@vscode/debugadapter-testsupport/lib/protocolClient");

const [program, ...words] = process.argv.slice(2);
const adapter = spawn(program, words, { stdio: ["pipe", "pipe", "inherit"] });
const client = new ProtocolClient();
const write = (message) => console.log(JSON.stringify(message));

client.connect(adapter.stdout, adapter.stdin);
for (const event of ["initialized", "stopped", "output", "exited", "terminated"]) client.on(event, write);
adapter.on("close", (status) => process.stdout.write("", () => process.exit(status)));
createInterface({ input: process.stdin })
  .on("line", (line) => {
    const { command, arguments: given } = JSON.parse(line);
    client.send(command, given).then(write, (error) => write({ type: "response", refusal: error.message }));
  })
  .on("close", () => adapter.kill());
