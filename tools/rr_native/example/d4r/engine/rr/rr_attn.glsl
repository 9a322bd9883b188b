// Stand-in: one product of tiles, as statements of main().
coopmat<OPERAND, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> left;
coopmat<OPERAND, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB> right;
coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator> sum;
coopMatLoad(left, codes, START, 16, gl_CooperativeMatrixLayoutRowMajor);
coopMatLoad(right, codes, START + 256, 16, gl_CooperativeMatrixLayoutRowMajor);
coopMatLoad(sum, tokens, 0, 16, gl_CooperativeMatrixLayoutRowMajor);
coopMatStore(coopMatMulAdd(left, right, sum), tokens, 0, 16, gl_CooperativeMatrixLayoutRowMajor);
