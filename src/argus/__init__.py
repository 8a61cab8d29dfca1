from argus.markers.api import begin, end, region
