snug_add_module(graph ABOVE ops LIBRARIES Threads::Threads nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
snug_embed(snug_graph picture.inc report/picture.html)
