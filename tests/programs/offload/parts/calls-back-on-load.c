void while_loading(void);

__attribute__((constructor)) static void load(void) { while_loading(); }
