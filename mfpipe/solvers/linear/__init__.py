"""Linear solves with a sparse matrix: Krylov, multigrid and nested dissection."""
