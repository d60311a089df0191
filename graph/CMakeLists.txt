snug_add_module(graph ABOVE ops LIBRARIES Threads::Threads ${CMAKE_DL_LIBS})
