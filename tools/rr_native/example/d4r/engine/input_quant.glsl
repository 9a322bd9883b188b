// Stand-in: a file that only a compiler started by a script reads.
#define STEP 1
