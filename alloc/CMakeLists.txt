snug_add_module(alloc LIBRARIES Threads::Threads)
