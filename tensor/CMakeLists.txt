snug_add_module(tensor ABOVE alloc LIBRARIES Eigen3::Eigen nlohmann_json::nlohmann_json)
