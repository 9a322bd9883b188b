/* Metering a module as it is loaded.
 *
 * The program's own call runs first, untouched. The service then makes a metered cubin of the same image, we load that
 * too, and its handle goes to the program in place of the original's. If any step fails, the original stays. */
#include "collector.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#define FATBIN_WRAPPER "\xb1\x43\x62\x46"
#define REPLY UINT64_MAX

typedef struct Swap {
    struct Swap *next;
    Handle metered, original;
    bool is_library;
    void *cubin; /* The driver may read a library's image long after the load. */
} Swap;

typedef struct {
    const char *image; /* or its path */
    bool from_file;
    unsigned option_count;
    int *options;
    void **values;
    const LibraryArguments *library;
} Load;

static Swap *swaps;
static __thread const char *origin;

/* Python calls this around a load whose origin it knows. `text` is JSON for the service. */
EXPORTED void fuel_set_origin(const char *text) { origin = text; }

static bool transfer(int service, void *data, size_t size, bool sending) {
    while (size) {
        ssize_t done = sending ? send(service, data, size, MSG_NOSIGNAL) : recv(service, data, size, 0);
        if (done < 0 && errno == EINTR) continue;
        if (done <= 0) return false;
        data = (char *)data + done;
        size -= done;
    }
    return true;
}

/* A socket's path must be short, so its folder is named by a descriptor. */
static int connect_to_service(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int folder = open(run_folder, O_PATH | O_CLOEXEC), service = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), error;
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/service", folder);
    while ((error = connect(service, (struct sockaddr *)&address, sizeof address)) && errno == EINTR) continue;
    close(folder);
    if (error) close(service);
    return error ? -1 : service;
}

static int architecture_of(int device) {
    int major = 0, minor = 0;
    driver.cuDeviceGetAttribute(&major, MAJOR_CAPABILITY, device);
    driver.cuDeviceGetAttribute(&minor, MINOR_CAPABILITY, device);
    return 10 * major + minor;
}

/* A library may run on any of the GPUs, so it has an architecture only if they are all alike. */
static int architecture(bool is_library) {
    int device = 0, count = 0;
    if (!is_library) return driver.cuCtxGetDevice(&device) ? 0 : architecture_of(device);
    driver.cuDeviceGetCount(&count);
    while (++device < count)
        if (architecture_of(device) != architecture_of(0)) return 0;
    return architecture_of(0);
}

static bool send_request(int service, const Load *load, const char *image) {
    char *request, *path = load->from_file ? realpath(image, NULL) : NULL;
    size_t size;
    int version = 0;
    FILE *text = open_memstream(&request, &size);
    if (!text) return false;
    driver.cuDriverGetVersion(&version);
    fprintf(text, "{\"settings\": %s, \"origin\": %s, \"architecture\": %d, \"driver\": %d, \"length\": %zu, ",
            settings, origin ? origin : "{}", architecture(load->library), version, strlen(image));
    fprintf(text, "\"forces_ptx\": %d, \"jit\": {", atoi(getenv("CUDA_FORCE_PTX_JIT") ?: "0"));
    for (unsigned at = 0; at < load->option_count; at++)
        fprintf(text, "%s\"%d\": %u", at ? ", " : "", load->options[at], (unsigned)(uintptr_t)load->values[at]);
    fprintf(text, "}}\n%s", path ? path : "");
    fclose(text);
    bool sent = transfer(service, &(uint64_t){size}, sizeof(uint64_t), true) && transfer(service, request, size, true);
    free(request);
    free(path);
    return sent;
}

/* The service asks for the parts of the image that it needs, since a library's is large and mostly for other GPUs.
 * Its reply is a cubin, or is empty. Returns whether there was one. */
static bool ask(int service, const Load *load, void **cubin) {
    const char *image = load->image;
    if (!load->from_file && !strncmp(image, FATBIN_WRAPPER, 4)) image = ((const char *const *)image)[1];
    struct { uint64_t offset, size; } part;
    bool is_open = send_request(service, load, image);
    while (is_open && (is_open = transfer(service, &part, sizeof part, false)) && part.offset != REPLY)
        is_open = transfer(service, (void *)(image + part.offset), part.size, true);
    *cubin = is_open && part.size ? allocate(part.size) : NULL;
    return is_open && transfer(service, *cubin, part.size, false);
}

static int load_cubin(const Call *call, const LibraryArguments *library, const void *cubin, Handle *metered) {
    if (!library) return driver.cuModuleLoadData(metered, cubin);
    Handle module;
    int error = driver.cuLibraryLoadData(metered, cubin, NULL, NULL, 0, library->options, library->values, library->count);
    /* A library is loaded lazily, which would show a fault only when it is too late to go back. */
    if (!error && call->context && (error = driver.cuLibraryGetModule(&module, *metered))) driver.cuLibraryUnload(*metered);
    return error;
}

/* A context takes its modules with it. If the driver gives out one of their handles again, that swap is over. */
static void forget_swaps_of(Handle handle) {
    for (Swap **link = &swaps, *swap; (swap = *link);) {
        if (swap->metered == handle || swap->original == handle) {
            *link = swap->next;
            free(swap->cubin);
            free(swap);
        } else {
            link = &swap->next;
        }
    }
}

/* The lock is not held while the service works, so that other threads can launch. */
static void swap(const Call *call, Handle *result, const Load *load) {
    if (is_in_timed_trial()) return;
    Swap made = {.original = *result, .is_library = load->library};
    int service = connect_to_service(), capture_mode = RELAXED_CAPTURE, error = 0;
    bool answered = service >= 0 && ask(service, load, &made.cubin);
    if (answered && made.cubin) {
        driver.cuThreadExchangeStreamCaptureMode(&capture_mode);
        error = load_cubin(call, load->library, made.cubin, &made.metered);
        driver.cuThreadExchangeStreamCaptureMode(&capture_mode);
        /* The service writes down how it went, and then closes the connection. */
        char outcome[64] = "";
        if (error) strncpy(outcome, error_name(error), sizeof outcome - 1);
        if (transfer(service, outcome, sizeof outcome, true)) transfer(service, outcome, 1, false);
    }
    if (service >= 0) close(service);
    enter();
    forget_swaps_of(made.original);
    if (!answered) note(PROBLEM_RECORD, "a module was loaded without a meter, because ptx-fuel's service did not answer");
    if (answered && made.cubin && !error) {
        forget_swaps_of(made.metered);
        made.next = swaps;
        swaps = memcpy(allocate(sizeof made), &made, sizeof made);
        *result = made.metered;
    } else {
        free(made.cubin);
    }
    leave();
}

void swap_module(const Call *call, bool from_file, bool has_options) {
    const ModuleArguments *given = call->arguments;
    Load load = {.image = given->image, .from_file = from_file};
    if (has_options) load = (Load){given->image, false, given->count, given->options, given->values, NULL};
    swap(call, given->module, &load);
}

void swap_library(const Call *call, bool from_file) {
    const LibraryArguments *given = call->arguments;
    swap(call, given->library, &(Load){given->image, from_file, given->jit_count, given->jit_options, given->jit_values, given});
}

void unload_original(Handle metered) {
    enter();
    for (Swap *swap = swaps; swap; swap = swap->next)
        if (swap->metered == metered) (swap->is_library ? driver.cuLibraryUnload : driver.cuModuleUnload)(swap->original);
    forget_swaps_of(metered);
    leave();
}

/* Inductor chooses what to compile and to try by a kernel's registers and spills, so it is told the original's. */
void report_original_attribute(int *value, int attribute, Handle function) {
    Handle module;
    const char *name;
    if ((attribute != REGISTERS && attribute != LOCAL_BYTES) || driver.cuFuncGetModule(&module, function)) return;
    enter();
    Swap *swap = swaps;
    while (swap && swap->metered != module) swap = swap->next;
    if (swap && !driver.cuFuncGetName(&name, function) && !driver.cuModuleGetFunction(&function, swap->original, name))
        driver.cuFuncGetAttribute(value, attribute, function);
    leave();
}
