-- Settings for nvim-dap. Copy this file to ~/.config/nvim/lua/, and call require('rankscope') in init.lua.
local dap = require('dap')

dap.adapters.rankscope = {
  type = 'executable',
  command = 'rankscope',
  args = { 'dap' },
  -- A launcher may take a while to start its ranks, and to end them.
  options = { initialize_timeout_sec = 120, disconnect_timeout_sec = 15 },
}

-- Otherwise nvim-dap lets a group of ranks go again if another has stopped before it.
dap.defaults.rankscope.auto_continue_if_many_stopped = false

local launch = {
  name = 'rankscope: launch an MPI job',
  type = 'rankscope',
  request = 'launch',
  launcher = function()
    return vim.split(vim.fn.input('Launcher: ', 'mpirun -n 4'), ' ', { trimempty = true })
  end,
  program = function()
    return vim.fn.input('Program: ', vim.fn.getcwd() .. '/', 'file')
  end,
  cwd = '${workspaceFolder}',
}

local attach = {
  name = 'rankscope: attach to a running job',
  type = 'rankscope',
  request = 'attach',
  pid = function()
    return vim.fn.input('Process id of the launcher or of a rank: ')
  end,
}

for _, language in ipairs({ 'c', 'cpp', 'cuda', 'fortran' }) do
  dap.configurations[language] = vim.list_extend(dap.configurations[language] or {}, { launch, attach })
end
