// Stand-in: one product of FP8 tiles, as statements of main().
coopmat<floate4m3_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> left;
coopmat<floate4m3_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB> right;
coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator> sum;
coopMatLoad(left, codes, FIRST_WEIGHT, 16, gl_CooperativeMatrixLayoutRowMajor);
coopMatLoad(right, codes, FIRST_WEIGHT + 256, 16, gl_CooperativeMatrixLayoutRowMajor);
coopMatLoad(sum, tokens, 0, 16, gl_CooperativeMatrixLayoutRowMajor);
coopMatStore(coopMatMulAdd(left, right, sum), tokens, 0, 16, gl_CooperativeMatrixLayoutRowMajor);
