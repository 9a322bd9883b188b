// Stand-in: what only the Swin decoders do, as statements of main().
colour += texelFetch(T96, pixel(), 0) * texelFetch(T104, pixel(), 0);
