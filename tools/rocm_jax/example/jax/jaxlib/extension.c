/* A CPython extension with one constant. It declares the little that it uses of the stable ABI, so that the example
   needs no Python headers. build.py defines INIT and PYTHON, and for the ROCm wheels GPU_CODE. */

struct slot {
    int id;
    void *value;
};

struct module_definition {
    long references;
    void *type, *init;
    long index;
    void *copy;
    const char *name, *doc;
    long state_size;
    void *methods;
    struct slot *slots;
    void *traverse, *clear, *free;
};

void *PyModuleDef_Init(struct module_definition *);
int PyModule_AddStringConstant(void *module, const char *name, const char *value);
enum { Py_mod_exec = 2 };

#ifdef GPU_CODE
__attribute__((used, section(".hip_fatbin"), aligned(4096))) static const unsigned char gpu_code[] = {GPU_CODE};
#endif

static int execute(void *module) { return PyModule_AddStringConstant(module, "built_for", PYTHON); }

static struct slot slots[] = {{Py_mod_exec, execute}, {0}};
static struct module_definition definition = {.references = 1, .name = "extension", .slots = slots};

void *INIT(void) { return PyModuleDef_Init(&definition); }
