#pragma once

#include <string>

namespace epipole {

// Returns the PEM file of the certificate authorities to trust: SSL_CERT_FILE, else the system's
// bundle, else the one in the installed tree. Empty if there is none. The paths compiled into
// OpenSSL and libcurl are those of the build machine.
std::string FindTrustStoreFile();

}  // namespace epipole
