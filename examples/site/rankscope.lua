-- An Lmod module file that puts every mpirun and mpiexec under rankscope.
local root = "/opt/rankscope"

whatis("rankscope: says why a job failed")
prepend_path("PATH", pathJoin(root, "bin"))
-- The priority keeps the launchers in front of an MPI module that is loaded later.
prepend_path({ "PATH", pathJoin(root, "launchers"), priority = 100 })
