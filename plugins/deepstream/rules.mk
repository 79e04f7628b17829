INCLUDES = /opt/nvidia/deepstream/deepstream/sources/includes /usr/local/cuda/include

CXXFLAGS ?= -O3 -Wall -Wextra
# TensorRT 10 deprecates the calls that TensorRT 8 needs.
FLAGS = -std=c++14 -ffp-contract=off -shared -fPIC -Wno-deprecated-declarations \
	-DNMS_LIMIT=$(NMS) -DNMS_USES_BETA=$(if $(NMS_BETA),true,false) -DNMS_BETA=$(or $(NMS_BETA),0) \
	-DAGNOSTIC_NMS=$(AGNOSTIC_NMS)

# The target is phony, so that a change of NMS or another variable always rebuilds the library.
.PHONY: library
library:
	$(CXX) $(FLAGS) $(CXXFLAGS) $(addprefix -isystem ,$(INCLUDES)) -o $(LIBRARY) $(SOURCES) \
		$(LDFLAGS) $(LDLIBS)
