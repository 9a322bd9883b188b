// Stand-in: without FP8, the operands are the 16-bit copy of the weights.
#define OPERAND float16_t
#define START (W_WIDE + FIRST_WEIGHT)
