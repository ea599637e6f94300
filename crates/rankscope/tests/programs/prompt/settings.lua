-- Evaluates our settings for Neovim as nvim-dap would, and saves them for client.js.
local dap = { adapters = {}, configurations = {}, defaults = { rankscope = {} } }
package.loaded.dap = dap
local answers = { ['Launcher: '] = 'mpirun.openmpi -n 3', ['Program: '] = './ring' }
vim.fn.input = function(question)
  return answers[question]
end
dofile(vim.env.SETTINGS)

local launch = vim.tbl_map(function(value)
  return type(value) == 'function' and value() or value:gsub('${workspaceFolder}', vim.fn.getcwd())
end, dap.configurations.c[1])
vim.fn.writefile({ vim.fn.json_encode({ adapter = dap.adapters[launch.type], launch = launch }) }, 'neovim.json')
