// Tells VS Code how to start the adapter. All else is in package.json, and in `rankscope dap`.
const vscode = require('vscode');

exports.activate = (context) => {
  const createDebugAdapterDescriptor = () => {
    const path = vscode.workspace.getConfiguration('rankscope').get('path');
    return new vscode.DebugAdapterExecutable(path, ['dap']);
  };
  context.subscriptions.push(
    vscode.debug.registerDebugAdapterDescriptorFactory('rankscope', { createDebugAdapterDescriptor }),
  );
};
