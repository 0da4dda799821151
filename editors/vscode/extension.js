// Tell VS Code how to start the debug adapter.
const vscode = require("vscode");

exports.activate = (context) => {
  const createDebugAdapterDescriptor = () =>
    new vscode.DebugAdapterExecutable(vscode.workspace.getConfiguration("warplens").get("command"), ["debug", "--dap"]);
  context.subscriptions.push(
    vscode.debug.registerDebugAdapterDescriptorFactory("warplens", { createDebugAdapterDescriptor }),
  );
};
