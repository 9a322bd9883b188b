/* CUDA graphs. Their kernels count their own fuel, so a replay only needs the list of kernels that it launches. */
#include "collector.h"

typedef struct {
    Handle handle;
    Handle owner; /* This is the outermost child-graph node that it lies in, or NULL. */
    Kernel *kernel;
    uint64_t threads;
    bool disabled;
} Node;

typedef struct Graph {
    struct Graph *next;
    Handle executable;
    Node *nodes;
    size_t count;
    const char *unknown; /* why the nodes are not all that it launches */
} Graph;

static Graph *graphs;

/* The graph moves to the front, since programs replay a few graphs many times. */
static Graph *find_graph(Handle executable) {
    for (Graph **link = &graphs; *link; link = &(*link)->next) {
        Graph *graph = *link;
        if (graph->executable != executable) continue;
        *link = graph->next;
        graph->next = graphs;
        return graphs = graph;
    }
    return NULL;
}

/* The first version of `KernelNode` ends before `kernel`, and always has a function. */
static void describe(Node *node, Handle context, const KernelNode *given) {
    node->kernel = find_kernel(context, given->function ? given->function : given->kernel);
    node->threads = threads_of(given->shape);
}

static void add_nodes(Graph *graph, Handle context, Handle source, Handle owner) {
    size_t count = 0;
    int error = driver.cuGraphGetNodes(source, NULL, &count);
    Handle *handles = allocate(count * sizeof *handles);
    if (!error && count) error = driver.cuGraphGetNodes(source, handles, &count);
    for (size_t at = 0; !error && at < count; at++) {
        int type;
        Handle child;
        KernelNode found = {0};
        if ((error = driver.cuGraphNodeGetType(handles[at], &type))) break;
        if (type == CONDITIONAL_NODE) graph->unknown = "has a conditional node";
        if (type == CHILD_GRAPH_NODE && !(error = driver.cuGraphChildGraphNodeGetGraph(handles[at], &child)))
            add_nodes(graph, context, child, owner ? owner : handles[at]);
        if (type != KERNEL_NODE || (error = driver.cuGraphKernelNodeGetParams_v2(handles[at], &found))) continue;
        if (!(graph->count & (graph->count - 1))) { /* The array doubles at each power of two. */
            Node *grown = allocate((2 * graph->count + 1) * sizeof *grown);
            if (graph->count) memcpy(grown, graph->nodes, graph->count * sizeof *grown);
            free(graph->nodes);
            graph->nodes = grown;
        }
        graph->nodes[graph->count] = (Node){.handle = handles[at], .owner = owner};
        describe(&graph->nodes[graph->count++], context, &found);
    }
    if (error) graph->unknown = "has nodes that the driver does not describe";
    free(handles);
}

/* An update keeps the topology, and the nodes keep the handles and the enabled state that they had. */
void load_graph(Handle context, Handle executable, Handle source, bool is_update) {
    Graph *graph = allocate(sizeof *graph), *before = is_update ? find_graph(executable) : NULL;
    add_nodes(graph, context, source, NULL);
    for (size_t at = 0; before && before->count == graph->count && at < graph->count; at++) {
        graph->nodes[at].handle = before->nodes[at].handle;
        graph->nodes[at].owner = before->nodes[at].owner;
        graph->nodes[at].disabled = before->nodes[at].disabled;
    }
    forget_graph(executable);
    graph->executable = executable;
    graph->next = graphs;
    graphs = graph;
}

static Node *find_node(Handle executable, Handle handle) {
    Graph *graph = find_graph(executable);
    for (size_t at = 0; graph && at < graph->count; at++)
        if (graph->nodes[at].handle == handle) return &graph->nodes[at];
    return NULL;
}

void set_kernel(Handle context, Handle executable, Handle handle, const KernelNode *given) {
    Node *node = find_node(executable, handle);
    if (node) describe(node, context, given);
    else if (find_graph(executable)) graphs->unknown = "had a node changed that we do not know";
}

/* The driver takes only a child of the same topology, whose nodes were added in the same order. */
void set_child(Handle context, Handle executable, Handle handle, Handle source) {
    Graph *graph = find_graph(executable), child = {0};
    size_t replaced = 0;
    if (!graph) return;
    add_nodes(&child, context, source, handle);
    for (size_t at = 0; at < graph->count && replaced < child.count; at++)
        if (graph->nodes[at].owner == handle) graph->nodes[at] = child.nodes[replaced++];
    if (child.unknown || replaced != child.count) graph->unknown = "had a child graph changed that we do not know";
    free(child.nodes);
}

void set_node_enabled(Handle executable, Handle handle, bool enabled) {
    Node *node = find_node(executable, handle);
    if (node) node->disabled = !enabled;
}

void prepare_graph_launch(Handle executable) {
    Graph *graph = find_graph(executable);
    for (size_t at = 0; graph && at < graph->count; at++) prepare_launch(graph->nodes[at].kernel);
}

void count_graph_launch(Handle executable) {
    Graph *graph = find_graph(executable);
    const char *unknown = graph ? graph->unknown : "was instantiated before counting began";
    if (unknown) note(PROBLEM_RECORD, "a CUDA graph %s, so its kernels cannot all be counted or stopped", unknown);
    for (size_t at = 0; graph && at < graph->count; at++)
        if (!graph->nodes[at].disabled) count_launch(graph->nodes[at].kernel, graph->nodes[at].threads);
}

void forget_graph(Handle executable) {
    Graph *graph = find_graph(executable);
    if (!graph) return;
    graphs = graph->next;
    free(graph->nodes);
    free(graph);
}

void forget_graphs(void) {
    while (graphs) forget_graph(graphs->executable);
}
